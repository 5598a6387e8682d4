"""Build a prompt from a row's fields with `--template`. Each field becomes a span, and nothing is evaluated."""

import re
import string
from collections import Counter
from collections.abc import Collection
from dataclasses import replace
from typing import Any

from attnwh.ingest.corpus.formats.paths import look_up
from attnwh.ingest.corpus.formats.values import as_text, field_key, parse_json_cell
from attnwh.ingest.corpus.records import FIRST, QUESTION, SECOND, Record, Span
from attnwh.support import AttnwhError, Range, did_you_mean
from attnwh.support.media import MediaFile
from attnwh.support.settings import unescape_newlines

SYNTAX_HINT = "Write a field as {name} or {name.part}, and a literal brace twice: {{ and }}."
LOOKS_LIKE_LIST = re.compile(r"""\[\s*(["'{].*["'}])?\s*\]""", re.DOTALL)  # a list of texts or objects, in a cell


class Template:
    """A parsed --template.

    blanks: is updated with how many rows have no value for each field.
    lists_are_json: the rows come from a spreadsheet, whose cells can hold a list only as JSON.
    picture_fields: the names that stand for a picture's place, and not for a text.
    """

    def __init__(
        self,
        template: str,
        blanks: Counter[str] | None = None,
        *,
        lists_are_json: bool = False,
        picture_fields: Collection[str] = (),
    ) -> None:
        self.blanks = Counter() if blanks is None else blanks
        self.lists_are_json = lists_are_json
        try:
            parsed = list(string.Formatter().parse(unescape_newlines(template)))
        except ValueError:
            raise AttnwhError(f"--template has an unmatched brace. {SYNTAX_HINT}") from None
        if any(path is not None and (not path.strip() or spec or conversion) for _, path, spec, conversion in parsed):
            raise AttnwhError(f"--template has braces round something that is not a field's name. {SYNTAX_HINT}")
        # Each element is literal text, and the dotted path of the field that follows it, if one does.
        self._elements = [(literal, path and path.strip()) for literal, path, _, _ in parsed]
        self.paths = list(dict.fromkeys(path for _, path in self._elements if path))
        if not self.paths:
            raise AttnwhError(f"--template names no field, so every input would be the same. {SYNTAX_HINT}")
        self._pictures = [path for path in self.paths if field_key(path) in picture_fields]
        self.paths = [path for path in self.paths if path not in self._pictures]
        self.roots = [path.partition(".")[0] for path in self.paths]  # the top-level field of each path
        # Each path's span name. {passages.text} gives `passages`, unless the template has {passages.title} too.
        self.names = {
            path: path if self.roots.count(root) > 1 else root
            for path, root in zip(self.paths, self.roots, strict=True)
        }

    def check(self, origin: str, sample: list[dict[str, Any]]) -> None:
        """Refuse a field that none of these rows has."""
        for path in self.paths:
            if all(look_up(fields, path) in (None, []) for fields in sample):
                known = list(dict.fromkeys(name for fields in sample for name in fields))
                hint = did_you_mean(path, set(known) - {path})
                raise AttnwhError(
                    f"{origin}: no row has a value for {{{path}}} of --template.{hint} "
                    f"The fields are {', '.join(map(repr, known))}."
                )

    def fill(self, origin: str, fields: dict[str, Any]) -> Record:
        """Build a row's record. Each item of a list gets its own line, and a span labelled with its index."""
        text, spans, places = "", [], list[MediaFile]()

        def append(more: str) -> None:
            """A picture between two texts takes the place of a line break, which keeps their words apart."""
            nonlocal text
            if more and text and places and places[-1].start == len(text):
                first = next(number for number, place in enumerate(places) if place.start == len(text))
                text += "\n"
                places[first:] = [replace(places[first], end=len(text))] + [
                    replace(place, start=len(text), end=len(text)) for place in places[first + 1 :]
                ]
            text += more

        for literal, path in self._elements:
            append(literal)
            if path in self._pictures:
                places.append(MediaFile("image", "", start=len(text), end=len(text)))
            if not path or path in self._pictures:
                continue
            for index, value in self._values(origin, fields, path):
                if index:  # not a list's first item
                    append("\n")
                append(value)
                if value.strip():
                    spans.append(Span(self.names[path], len(text) - len(value), len(text), as_text(index)))
        skip = None if spans or self._pictures else "empty text: no field of --template has a value"
        return Record(text, origin, spans=spans, skip=skip, template_fields=list(self.names.values()), files=places)

    def fill_from_record(self, record: Record) -> Record:
        """Apply the template to a record of a format without fields. Its spans stay, and its words are found again."""
        if record.skip:
            return replace(record, segments=[], spans=[])
        places = segment_fields(record) | {"text": (0, len(record.text))}
        texts = {name: record.text[start:end] for name, (start, end) in places.items()}
        fields = record.meta | texts | {"label": record.label, "id": record.source_id}
        for path in self.paths:
            if look_up(fields, path) is None:
                raise AttnwhError(
                    f"{record.origin}: this input has no value for {{{path}}} of --template. "
                    f"The fields are {', '.join(fields)}."
                )
        prompt = self.fill(record.origin, fields)
        return replace(
            record,
            text=prompt.text,
            words=None,
            segments=[],
            spans=prompt.spans + moved_spans(record, places, prompt),
            skip=prompt.skip,
            template_fields=prompt.template_fields,
        )

    def _values(self, origin: str, fields: dict[str, Any], path: str) -> list[tuple[int | None, str]]:
        """The texts at a path: a list's items with their indexes, or a single value with the index None."""
        value = look_up(fields, path)
        if self.lists_are_json and isinstance(value, str) and LOOKS_LIKE_LIST.fullmatch(value):
            value = parse_json_cell(value)
            if not isinstance(value, list):
                raise AttnwhError(
                    f"{origin}: {{{path}}} looks like a list, but is not JSON. Save the rows as JSON Lines."
                )
        items: list[tuple[int | None, Any]] = list(enumerate(value)) if isinstance(value, list) else [(None, value)]
        for _, item in items:
            if isinstance(item, list | dict):
                example = next(iter(item), "name") if isinstance(item, dict) else 0
                raise AttnwhError(
                    f"{origin}: {{{path}}} is not text. In --template, name a part of it: {{{path}.{example}}}."
                )
        texts = [(index, item if isinstance(item, str) else as_text(item) or "") for index, item in items]
        has_blank = not texts or not all(text.strip() for _, text in texts)
        self.blanks[path] += has_blank
        return texts


def segment_fields(record: Record) -> dict[str, Range]:
    """Return the fields by which a template names a record's segments, each with its range of the record's text."""
    names = [QUESTION, "context"] if record.is_question else [FIRST, SECOND]
    return dict(zip(names, record.segments, strict=False))


def moved_spans(record: Record, places: dict[str, Range], prompt: Record) -> list[Span]:
    """Return a record's spans at the places where a prompt has their text. `places` are the ranges of its fields."""
    moved = []
    for field in prompt.spans:
        start, end = places.get(field_key(field.name), (0, 0))
        if record.text[start:end] != prompt.text[field.start : field.end]:
            continue
        shift = field.start - start
        inside = (span for span in record.spans if start <= span.start and span.end <= end)
        moved += [replace(span, start=span.start + shift, end=span.end + shift) for span in inside]
    return [span for span in moved if span not in prompt.spans]
