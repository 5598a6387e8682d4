"""A user's character spans, as they stand in a row of the corpus or of a file of spans."""

from dataclasses import replace
from typing import Any

from attnwh.ingest.corpus import Record, Span
from attnwh.ingest.corpus.formats.values import as_text, field_key, parse_json_cell, pop_field
from attnwh.ingest.corpus.messages import CALL, REASONING
from attnwh.support import AttnwhError, Range


def parse_all(origin: str, value: Any, record: Record) -> list[Span]:
    if not isinstance(items := None if value == "null" else parse_json_cell(value), list | None):
        raise AttnwhError(f"{origin}: `spans` must be a list of objects with name, start and end.")
    if not _are_quoted(items or []):
        if isinstance(value, str):
            raise AttnwhError(
                f"{origin}: a table does not keep spaces and line endings exactly, so offsets alone cannot be trusted. "
                "Give each span its `text` too, or use JSON Lines."
            )
        if record.chat and any(span.name in (REASONING, CALL) for span in record.spans):
            raise AttnwhError(
                f"{origin}: reasoning and tool calls stand in this chat's text, so offsets alone cannot be trusted. "
                "Give each span its `text` too."
            )
    return [parse(origin, item, record.text, record.parts) for item in items or []]


def _are_quoted(items: list[Any]) -> bool:
    return all(isinstance(item, dict) and "text" in item for item in items)


def parse_in_prompt(origin: str, value: Any, prompt: Record) -> list[Span]:
    """A row's own spans in what a template has made of it. Their offsets count into the field `text`."""
    if len(places := [span for span in prompt.spans if field_key(span.name) == "text"]) == 1:
        at, own = places[0].start, Record(prompt.text[places[0].start : places[0].end], origin)
        return [replace(span, start=at + span.start, end=at + span.end) for span in parse_all(origin, value, own)]
    if isinstance(items := parse_json_cell(value), list) and not _are_quoted(items):
        raise AttnwhError(
            f"{origin}: the offsets in `spans` count into the field `text`, which --template does not have just once. "
            "Give each span its `text` and no offsets, or remove them."
        )
    return parse_all(origin, value, prompt)


def parse(origin: str, item: Any, text: str, parts: list[Range]) -> Span:
    """One span, from its `start` and `end`, or from its `text` if that stands only once. With both, they must agree."""
    if isinstance(item, list) and len(item) == 3:
        item = dict(zip(("start", "end", "label"), item, strict=True))
    if not isinstance(item, dict):
        raise AttnwhError(f"{origin}: a span must be an object with name, start and end.")
    fields = dict(item)
    label, quoted = as_text(pop_field(fields, "label")), pop_field(fields, "text")
    if (name := as_text(pop_field(fields, "name")) or label) is None:
        raise AttnwhError(f"{origin}: a span has no name. Give it a `name` or a `label`.")
    offset, segment = 0, pop_integer(origin, fields, "segment", "turn")
    if segment is not None:
        if not 0 <= segment < len(parts):
            raise AttnwhError(
                f"{origin}: span {name!r} is in segment {segment}. There are {len(parts)}, counted from 0."
            )
        offset, text = parts[segment][0], text[slice(*parts[segment])]
    start, end = pop_integer(origin, fields, "char_start", "start"), pop_integer(origin, fields, "char_end", "end")
    if start is None or end is None:
        if not isinstance(quoted, str) or not 0 <= text.find(quoted) == text.rfind(quoted):
            raise AttnwhError(f"{origin}: span {name!r} needs `start` and `end`, or a `text` that stands exactly once.")
        start, end = text.find(quoted), text.find(quoted) + len(quoted)
    if not 0 <= start < end <= len(text):
        raise AttnwhError(
            f"{origin}: span {name!r} from {start} to {end} is empty or outside its text of {len(text)} characters. "
            "Count characters from 0, with the end exclusive."
        )
    if quoted is not None and text[start:end].strip() != str(quoted).strip():
        raise AttnwhError(f"{origin}: span {name!r} covers {text[start:end]!r}, not {quoted!r}. Check its offsets.")
    return Span(name, offset + start, offset + end, label)


def pop_integer(origin: str, fields: dict[str, Any], *names: str) -> int | None:
    """The first of these fields that is there, as a whole number."""
    for name in names:
        if (value := as_text(pop_field(fields, name))) is not None:
            try:
                return int(value.removesuffix(".0"))
            except ValueError:
                raise AttnwhError(f"{origin}: {name} is {value!r}. Give a whole number.") from None
    return None
