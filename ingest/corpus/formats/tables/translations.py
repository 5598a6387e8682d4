"""Which fields of a row are its source and target: in parallel lines, and in Hugging Face's `translation` objects."""

import ast
from contextlib import suppress
from dataclasses import replace
from typing import Any

from attnwh.ingest.corpus import ReadSettings
from attnwh.ingest.corpus.formats.tables.columns import TEXT_NAMES
from attnwh.ingest.corpus.formats.tables.parallel import SIDES
from attnwh.ingest.corpus.formats.values import field_key, json_safe, parse_json_cell, pop_field
from attnwh.ingest.corpus.settings import ENGLISH
from attnwh.ingest.corpus.summary import CorpusSummary
from attnwh.support import AttnwhError
from attnwh.support.languages import matching

NESTED = "translation."


def flattened(fields: dict[str, Any]) -> dict[str, Any]:
    """A row with a field for each language of its `translation` object, such as `translation.en`."""
    found = parse_json_cell(pop_field(others := dict(fields), "translation"))
    if isinstance(found, str) and found.startswith("{'"):  # as pandas writes an object into a cell
        with suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
            found = json_safe(ast.literal_eval(found))
    return others | {NESTED + lang: text for lang, text in found.items()} if isinstance(found, dict) else fields


def with_sides(
    origin: str, sample: list[dict[str, Any]], settings: ReadSettings, summary: CorpusSummary
) -> ReadSettings:
    """The settings, naming the columns of source and target where the format or the languages tell those."""
    names = dict.fromkeys(name for fields in sample for name in flattened(fields))
    langs = [name.removeprefix(NESTED) for name in names if name.startswith(NESTED)]
    given = settings.text_column, settings.pair_column or settings.target_column
    text, second = (NESTED + name if name in langs and name not in names else name for name in given)
    if not (text or settings.template):
        if summary.current_format == "parallel":
            text, second = SIDES[second == SIDES[0]], second or SIDES[1]
        elif langs and not any(field_key(name) in TEXT_NAMES for name in names):
            text = NESTED + _language(origin, langs, settings.lang or ENGLISH, "--lang")
    if not second and is_nested(text) and (settings.target_lang or not settings.text_column):
        others = [lang for lang in langs if NESTED + lang != text]
        target = settings.target_lang or (others[0] if len(others) == 1 else None)
        second = NESTED + _language(origin, others, target, "--target-lang")
    if is_nested(text) and text == second:
        raise AttnwhError(f"{origin}: {text} is named as both sides. Give --text-column the source, or --lang.")
    if is_nested(text, second):
        summary.lang, summary.target_lang = (
            str(name)[len(NESTED) :] if is_nested(name) else None for name in (text, second)
        )
    pair = second if settings.pair_column else None
    return replace(settings, text_column=text, pair_column=pair, target_column=None if pair else second)


def is_nested(*columns: str | None) -> bool:
    return any(column and column.startswith(NESTED) for column in columns)


def _language(origin: str, langs: list[str], given: str | None, flag: str) -> str:
    """The corpus's name for a language. `en_XX` or `eng_Latn`, as a model may spell it, finds `en`."""
    if given and len(same := matching(given, langs)) == 1:
        return same[0]
    raise AttnwhError(
        f"{origin}: {flag} must be one of this translation's {'other ' * (flag != '--lang')}languages, "
        f"{', '.join(langs)}. Give --lang that of the source, and --target-lang that of the target."
    )
