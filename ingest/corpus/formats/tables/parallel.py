"""Translations: the `source ||| target` lines that word aligners read, and Hugging Face's `translation` objects."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from attnwh.ingest.corpus import ReadSettings
from attnwh.ingest.corpus.formats.source import Source
from attnwh.ingest.corpus.formats.tables.columns import TEXT_NAMES
from attnwh.ingest.corpus.formats.values import key, take, unpacked
from attnwh.ingest.corpus.understood import Understood
from attnwh.support import AttnwhError

BETWEEN, SIDES, NESTED = "|||", ("source", "target"), "translation."
WORD = r"\S+"  # such lines come split into words, and links count those


def recognises(source: Source) -> bool:
    """Whether most lines have the separator once. A table that has it between three columns or more is no such file."""
    lines = source.start[:-1] or source.start
    return source.suffix not in (".csv", ".tsv") and 2 * sum(line.count(BETWEEN) == 1 for line in lines) > len(lines)


def rows(source: Source, settings: ReadSettings) -> Iterator[tuple[str, dict[str, str]]]:
    for number, line in source.lines():
        if len(sides := line.split(BETWEEN)) == 2:
            yield source.at(number), {name: side.strip() for name, side in zip(SIDES, sides, strict=True)}
        elif line.strip():
            raise source.error(number, f"expected {BETWEEN} once, and found it {len(sides) - 1} times. Mend the line.")


def flattened(fields: dict[str, Any]) -> dict[str, Any]:
    """A row with a field for each language of its `translation` object, such as `translation.en`."""
    found = unpacked(take(others := dict(fields), "translation"))
    return others | {NESTED + lang: text for lang, text in found.items()} if isinstance(found, dict) else fields


def with_sides(origin: str, sample: list[dict[str, Any]], settings: ReadSettings, found: Understood) -> ReadSettings:
    """The settings, naming the columns of source and target where the format or the languages tell those."""
    names = dict.fromkeys(name for fields in sample for name in flattened(fields))
    langs = [name.removeprefix(NESTED) for name in names if name.startswith(NESTED)]
    given = settings.text_column, settings.pair_column or settings.target_column
    text, second = (NESTED + name if name in langs and name not in names else name for name in given)
    if not (text or settings.template):
        if "parallel" in found.formats:
            text, second = SIDES[0], second or SIDES[1]
        elif langs and not any(key(name) in TEXT_NAMES for name in names):
            text = NESTED + _language(origin, langs, settings.lang, "--lang")
            others = [lang for lang in langs if NESTED + lang != text]
            target = settings.target_lang or (others[0] if len(others) == 1 else None)
            second = second or NESTED + _language(origin, others, target, "--target-lang")
    if second and is_nested(second):
        found.target_lang = second.removeprefix(NESTED)
    pair = second if settings.pair_column else None
    return replace(settings, text_column=text, pair_column=pair, target_column=None if pair else second)


def is_nested(*columns: str | None) -> bool:
    return any(column and column.startswith(NESTED) for column in columns)


def _language(origin: str, langs: list[str], given: str | None, flag: str) -> str:
    """The corpus's name for a language. `en_XX`, as a model may need it, finds `en`."""
    for wanted in (given, given.partition("_")[0]) if given else ():
        if same := [lang for lang in langs if key(lang) == key(wanted)]:
            return same[0]
    raise AttnwhError(
        f"{origin}: {flag} must be one of this translation's {'other ' * (flag != '--lang')}languages, "
        f"{', '.join(langs)}. Give --lang that of the source, and --target-lang that of the target."
    )
