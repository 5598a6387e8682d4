"""Rows with named fields, whatever file they came from, as records."""

import math
import re
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain, islice
from typing import Any

from attnwh.ingest.options import CorpusOptions
from attnwh.ingest.records import Record
from attnwh.schema.errors import AttnwhError

Row = tuple[str, Mapping[str, Any]]  # where it stands, and its fields
TEXT_NAMES = ("text", "sentence", "content", "body", "review", "tweet", "comment", "utterance")
SURROGATE = re.compile("[\ud800-\udfff]")
SAMPLE = 200


def key(name: object) -> str:
    """Field names match whatever their case and spacing."""
    return re.sub(r"[\s_-]+", "_", str(name).strip().lower())


def plain(value: Any) -> Any:
    """As JSON and Parquet can hold it. Half an emoji, as in a cut tweet, becomes U+FFFD."""
    if isinstance(value, str):
        return SURROGATE.sub("\ufffd", value)
    if isinstance(value, Mapping):
        return {plain(str(name)): plain(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if hasattr(value, "tolist"):
        return plain(value.tolist())
    return value if value is None or isinstance(value, int) else str(value)


def as_name(value: Any) -> str | None:
    """A label or an id as text, so that 1, 1.0 and "1" are one label."""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return None if value is None else str(value).strip() or None


def take(fields: dict[str, Any], name: str) -> Any:
    """Remove a field and give its value, or None."""
    found = name if name in fields else next((other for other in fields if key(other) == key(name)), None)
    return None if found is None else fields.pop(found)


def records(rows: Iterable[Row], options: CorpusOptions) -> Iterator[Record]:
    cleaned = ((origin, _plain_row(origin, fields)) for origin, fields in rows)
    if not (sample := list(islice(cleaned, SAMPLE))):
        return
    columns = [_text_column(sample, options), *filter(None, [options.pair_column])]
    for origin, fields in chain(sample, cleaned):
        parts = [_text(origin, column, take(fields, column)) for column in columns]
        record = Record(" ".join(parts), origin, meta=fields)
        if len(parts) == 2:
            record.segments = [(0, len(parts[0])), (len(parts[0]) + 1, len(record.text))]
        # Fields that an option names are taken later, as for every other format.
        record.label = None if options.label_column else as_name(take(fields, "label"))
        record.source_id = None if options.id_column else as_name(take(fields, "id"))
        record.doc = None if options.doc_column else as_name(take(fields, "doc"))
        if record.doc is None and (options.unit or options.window):  # the row's pieces are one document
            record.doc = record.source_id or origin
        yield record


def _plain_row(origin: str, fields: Mapping[str, Any]) -> dict[str, Any]:
    try:
        return dict(plain(fields))
    except RecursionError:
        raise AttnwhError(f"{origin}: the fields are nested too deeply. Flatten them.") from None


def _text(origin: str, column: str, value: Any) -> str:
    if isinstance(value, list | dict):
        raise AttnwhError(f"{origin}: {column} is not text. Join it into a string, or give another --text-column.")
    return value if isinstance(value, str) else as_name(value) or ""


def _text_column(sample: list[tuple[str, dict[str, Any]]], options: CorpusOptions) -> str:
    names = list(dict.fromkeys(name for _, fields in sample for name in fields))
    where = f"{sample[0][0]}: the fields are {', '.join(map(repr, names))}"
    for flag, column in (("--text-column", options.text_column), ("--pair-column", options.pair_column)):
        if column and key(column) not in map(key, names):
            raise AttnwhError(f"{where}, and none is {column!r}. Check {flag}.")
    if options.text_column:
        return options.text_column
    taken = (options.pair_column, options.label_column, options.id_column, options.doc_column)
    free = {key(name): name for name in names if key(name) not in map(key, filter(None, taken))}
    if "text" in free or len(free) == 1:
        return free.get("text") or next(iter(free.values()))

    def is_prose(name: str) -> bool:
        values = [fields[name] for _, fields in sample if isinstance(fields.get(name), str)]
        return sum(len(value.split()) for value in values) > 2.5 * len(values) > 0

    prose = [name for name in free.values() if is_prose(name)]
    known = [free[name] for name in TEXT_NAMES if name in free]
    for candidates in (known if not prose or set(known) & set(prose) else [], prose):
        if len(candidates) == 1:
            return candidates[0]
    raise AttnwhError(
        f"{where}, and which is the text is not obvious. Give --text-column, and --pair-column for a pair."
    )
