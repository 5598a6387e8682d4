"""Translations: the `source ||| target` lines that word aligners read, and Hugging Face's `translation` objects."""

import ast
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

from attnwh.ingest.corpus import ReadSettings
from attnwh.ingest.corpus.formats.source import Source
from attnwh.ingest.corpus.formats.tables.columns import TEXT_NAMES
from attnwh.ingest.corpus.formats.values import key, plain, take, unpacked
from attnwh.ingest.corpus.understood import Understood
from attnwh.support import AttnwhError

BETWEEN, SIDES, NESTED = "|||", ("source", "target"), "translation."


def recognises(source: Source) -> bool:
    """Whether most lines have the separator once. In a table, it would be two empty cells, or stand several times."""
    lines = source.start[:-1] or source.start
    pairs = sum(line.count(BETWEEN) == 1 and (f" {BETWEEN} " in line or line.count("|") == 3) for line in lines)
    return source.suffix not in (".csv", ".tsv") and 2 * pairs > len(lines)


def rows(source: Source, settings: ReadSettings) -> Iterator[tuple[str, dict[str, str]]]:
    """A row for each line up to the last pair, empty ones too, so that a file of links stays in step."""
    last = 0
    for number, line in source.lines():
        if len(sides := line.split(BETWEEN)) == 2:
            yield from ((source.at(empty), dict.fromkeys(SIDES, "")) for empty in range(last + 1, number))
            last = number
            yield source.at(number), {name: side.strip() for name, side in zip(SIDES, sides, strict=True)}
        elif line.strip():
            raise source.error(number, f"expected {BETWEEN} once, and found it {len(sides) - 1} times. Mend the line.")


def flattened(fields: dict[str, Any]) -> dict[str, Any]:
    """A row with a field for each language of its `translation` object, such as `translation.en`."""
    found = unpacked(take(others := dict(fields), "translation"))
    if isinstance(found, str) and found.startswith("{'"):  # as pandas writes an object into a cell
        with suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
            found = plain(ast.literal_eval(found))
    return others | {NESTED + lang: text for lang, text in found.items()} if isinstance(found, dict) else fields


def with_sides(origin: str, sample: list[dict[str, Any]], settings: ReadSettings, found: Understood) -> ReadSettings:
    """The settings, naming the columns of source and target where the format or the languages tell those."""
    names = dict.fromkeys(name for fields in sample for name in flattened(fields))
    langs = [name.removeprefix(NESTED) for name in names if name.startswith(NESTED)]
    given = settings.text_column, settings.pair_column or settings.target_column
    text, second = (NESTED + name if name in langs and name not in names else name for name in given)
    if not (text or settings.template):
        if "parallel" in found.formats:
            text, second = SIDES[second == SIDES[0]], second or SIDES[1]
        elif langs and not any(key(name) in TEXT_NAMES for name in names):
            text = NESTED + _language(origin, langs, settings.lang, "--lang")
    if not second and is_nested(text) and (settings.target_lang or not settings.text_column):
        others = [lang for lang in langs if NESTED + lang != text]
        target = settings.target_lang or (others[0] if len(others) == 1 else None)
        second = NESTED + _language(origin, others, target, "--target-lang")
    if is_nested(text) and text == second:
        raise AttnwhError(f"{origin}: {text} is named as both sides. Give --text-column the source, or --lang.")
    if is_nested(text, second):
        found.lang, found.target_lang = (
            str(name)[len(NESTED) :] if is_nested(name) else None for name in (text, second)
        )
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
