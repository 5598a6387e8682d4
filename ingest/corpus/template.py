"""`--template`: a prompt built from a row's fields, each of which becomes a span. It substitutes, and does no more."""

import re
import string
from collections import Counter
from dataclasses import replace
from typing import Any

from attnwh.ingest.corpus.formats.paths import looked_up
from attnwh.ingest.corpus.formats.values import as_text, parse_json_cell
from attnwh.ingest.corpus.records import FIRST, QUESTION, SECOND, Record, Span
from attnwh.support import AttnwhError, did_you_mean

FORM = "Write a field as {name} or {name.part}, and a brace of your own twice: {{ and }}."
LISTED = re.compile(r"""\[\s*(["'{].*["'}])?\s*\]""", re.DOTALL)  # a cell with a list of texts or objects
NEWLINE = re.compile(r"\\?\\n")  # as it can be typed in a shell; after another backslash it stays as it is


class Template:
    """`in_cells` says that the rows are a spreadsheet's, whose cells hold a list as JSON.

    `blanks` counts the rows that have no value for a field.
    """

    def __init__(self, written: str, blanks: Counter[str] | None = None, *, in_cells: bool = False) -> None:
        self.blanks, self.in_cells = Counter() if blanks is None else blanks, in_cells
        try:
            pieces = list(string.Formatter().parse(NEWLINE.sub(lambda m: m[0][1:] if m[0][2:] else "\n", written)))
        except ValueError:
            raise AttnwhError(f"--template has a brace without its partner. {FORM}") from None
        if any(path is not None and (not path.strip() or spec or conversion) for _, path, spec, conversion in pieces):
            raise AttnwhError(f"--template has braces round something that is not a field's name. {FORM}")
        self.pieces = [(literal, path and path.strip()) for literal, path, _, _ in pieces]
        self.paths = list(dict.fromkeys(path for _, path in self.pieces if path))
        if not self.paths:
            raise AttnwhError(f"--template names no field, so every input would be the same. {FORM}")
        self.roots = [path.partition(".")[0] for path in self.paths]
        # {passages.text} gives spans named `passages`, unless {passages.title} needs that name too.
        self.names = {p: p if self.roots.count(r) > 1 else r for p, r in zip(self.paths, self.roots, strict=True)}

    def check(self, origin: str, sample: list[dict[str, Any]]) -> None:
        """Refuse a field that none of these rows has."""
        for path in self.paths:
            if all(looked_up(fields, path) in (None, []) for fields in sample):
                known = list(dict.fromkeys(name for fields in sample for name in fields))
                hint = did_you_mean(path, set(known) - {path})
                raise AttnwhError(
                    f"{origin}: no row has a value for {{{path}}} of --template.{hint} "
                    f"The fields are {', '.join(map(repr, known))}."
                )

    def filled(self, origin: str, fields: dict[str, Any]) -> Record:
        """A row's record. The items of a list stand on lines of their own, and their spans are labelled from 0."""
        record, texts, at = Record("", origin, template_fields=list(self.names.values())), [], 0
        for literal, path in self.pieces:
            texts.append(literal)
            at += len(literal)
            for label, text in self._items(origin, fields, path) if path else ():
                texts += ["\n" * bool(label), text]
                at += bool(label) + len(text)
                if path and text.strip():
                    record.spans.append(Span(self.names[path], at - len(text), at, as_text(label)))
        record.text = "".join(texts)
        return record if record.spans else replace(record, skip="empty text: no field of --template has a value")

    def refilled(self, record: Record) -> Record:
        """The same for a record of a format without fields, whose own words and spans are of another text."""
        if record.skip:
            return record
        names = [QUESTION, "context"] if record.is_question else [FIRST, SECOND]
        parts = {name: record.text[slice(*part)] for name, part in zip(names, record.segments, strict=False)}
        fields = record.meta | parts | {"text": record.text, "label": record.label, "id": record.source_id}
        if unknown := [path for path in self.paths if looked_up(fields, path) is None]:
            raise AttnwhError(f"{record.origin}: --template has {{{unknown[0]}}}. The fields are {', '.join(fields)}.")
        new = self.filled(record.origin, fields)
        bare = replace(record, words=None, segments=[], template_fields=new.template_fields)
        return replace(bare, text=new.text, spans=new.spans, skip=new.skip)

    def _items(self, origin: str, fields: dict[str, Any], path: str) -> list[tuple[int | None, str]]:
        value = looked_up(fields, path)
        is_listed = self.in_cells and isinstance(value, str) and LISTED.fullmatch(value)
        if is_listed and not isinstance(value := parse_json_cell(value), list):
            raise AttnwhError(f"{origin}: {{{path}}} looks like a list, but is not JSON. Save the rows as JSON Lines.")
        items: list[tuple[int | None, Any]] = list(enumerate(value)) if isinstance(value, list) else [(None, value)]
        for nested in (item for _, item in items if isinstance(item, list | dict)):
            part = next(iter(nested), "name") if isinstance(nested, dict) else 0
            raise AttnwhError(f"{origin}: {{{path}}} is not text. In --template, name a part of it: {{{path}.{part}}}.")
        texts = [(label, item if isinstance(item, str) else as_text(item) or "") for label, item in items]
        self.blanks[path] += not (texts and all(text.strip() for _, text in texts))
        return texts
