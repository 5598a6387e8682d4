"""Rows with named fields, whatever file they came from, as records."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import accumulate, chain, islice
from typing import Any

from attnwh.ingest.corpus import ReadSettings, Record, Span
from attnwh.ingest.corpus.formats import spans
from attnwh.ingest.corpus.formats.values import as_name, key, plain, take
from attnwh.support import AttnwhError

NamedFields = tuple[str, Mapping[str, Any]]  # where it stands, and its fields
TEXT_NAMES = ("text", "sentence", "content", "body", "review", "tweet", "comment", "utterance")
SAMPLE = 200


def row(origin: str, value: Any) -> NamedFields:
    if not isinstance(value, Mapping | str):
        raise AttnwhError(f'{origin}: expected an object or a string. Give each input as {{"text": ...}}.')
    return origin, value if isinstance(value, Mapping) else {"text": value}


def records(rows: Iterable[NamedFields], settings: ReadSettings) -> Iterator[Record]:
    cleaned = ((origin, _plain_row(origin, fields)) for origin, fields in rows)
    if not (sample := list(islice(cleaned, SAMPLE))):
        return
    is_chat = not settings.text_column and any("messages" in map(key, fields) for _, fields in sample)
    second = settings.pair_column or ("text_pair" if "text_pair" in map(key, sample[0][1]) else None)
    columns = [] if is_chat else [_text_column(sample, settings), *filter(None, [second])]
    previous = None
    for origin, fields in chain(sample, cleaned):
        if is_chat:
            record = _chat(origin, take(fields, "messages"))
        else:
            record = joined(origin, [_text(origin, column, take(fields, column)) for column in columns], " ")
        record.meta = fields
        record.spans += spans.parse_all(origin, take(fields, "spans"), record.text, record.parts)
        # Fields that an option names are taken later, as for every other format.
        record.label = None if settings.label_column else as_name(take(fields, "label"))
        record.source_id = None if settings.id_column else as_name(take(fields, "id"))
        record.doc = None if settings.doc_column else as_name(take(fields, "doc"))
        if record.doc is None and settings.unit != "document" and (settings.unit or settings.window):
            record.doc = record.source_id or origin  # the row's pieces are one document
        if settings.unit == "document":
            doc = as_name(take(dict(fields), settings.doc_column)) if settings.doc_column else record.doc
            record.continues, previous = doc is not None and doc == previous, doc
        yield record


def joined(origin: str, parts: list[str], between: str) -> Record:
    starts = accumulate((len(part) + len(between) for part in parts), initial=0)
    segments = [(start, start + len(part)) for start, part in zip(starts, parts, strict=False)]
    return Record(between.join(parts), origin, segments=segments if len(parts) > 1 else [])


def _chat(origin: str, messages: Any) -> Record:
    """A conversation as a record. Each message is a segment, and a span named after its role."""
    try:
        turns = [(message["role"], message["content"]) for message in messages]
    except (TypeError, KeyError):
        turns = []
    if not turns or not all(isinstance(field, str) for turn in turns for field in turn):
        raise AttnwhError(f"{origin}: `messages` must be a list of objects, each with a `role` and a `content` string.")
    if extra := sorted({name for m in messages for name, value in m.items() if value} - {"role", "content"}):
        raise AttnwhError(
            f"{origin}: a message has {extra[0]!r}, which attnwh would not pass on. Move it to `content`."
        )
    record = joined(origin, [content for _, content in turns], "\n\n")
    record.roles = [role for role, _ in turns]
    record.spans = [
        Span(role, *part) for role, part in zip(record.roles, record.parts, strict=True) if part[0] < part[1]
    ]
    return record


def _plain_row(origin: str, fields: Mapping[str, Any]) -> dict[str, Any]:
    try:
        return dict(plain(fields))
    except RecursionError:
        raise AttnwhError(f"{origin}: the fields are nested too deeply. Flatten them.") from None


def _text(origin: str, column: str, value: Any) -> str:
    if isinstance(value, list | dict):
        raise AttnwhError(f"{origin}: {column} is not text. Join it into a string, or give another --text-column.")
    return value if isinstance(value, str) else as_name(value) or ""


def _text_column(sample: list[tuple[str, dict[str, Any]]], settings: ReadSettings) -> str:
    names = list(dict.fromkeys(name for _, fields in sample for name in fields))
    where = f"{sample[0][0]}: the fields are {', '.join(map(repr, names))}"
    for flag, column in (("--text-column", settings.text_column), ("--pair-column", settings.pair_column)):
        if column and key(column) not in map(key, names):
            raise AttnwhError(f"{where}, and none is {column!r}. Check {flag}.")
    if settings.text_column:
        return settings.text_column
    taken = (settings.pair_column, settings.label_column, settings.id_column, settings.doc_column)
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
