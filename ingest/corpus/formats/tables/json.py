"""JSON and JSON Lines: objects or strings, in an array, one after another, or under one key."""

import json
import re
from collections.abc import Iterator
from itertools import chain
from typing import IO, Any

from attnwh.ingest.corpus.formats.source import CHUNK, Source
from attnwh.ingest.corpus.formats.tables import fields
from attnwh.ingest.corpus.formats.values import take
from attnwh.ingest.corpus.records import Record
from attnwh.ingest.options import CorpusOptions
from attnwh.support.errors import first_line

SUFFIXES = (".json", ".jsonl", ".ndjson")
MAX_VALUE = 64_000_000  # characters. SQuAD's training set is one value of 42 million


def recognises(source: Source) -> bool:
    return re.match(r'\s*(\[\s*)?\{\s*"[^"]*"\s*:|\s*\[\s*"[^"]*"\s*,', "".join(source.start[:4])) is not None


def read(source: Source, options: CorpusOptions) -> Iterator[Record]:
    return fields.records(rows(source, options), options)


def rows(source: Source, options: CorpusOptions) -> Iterator[fields.Row]:
    found = values(source)
    if (first := next(found, None)) is None:
        return
    second = next(found, None)
    if second is None and (inner := _unwrapped(first[1], options)) is not None:
        yield from (fields.row(f"{source.name}, item {number}", item) for number, item in enumerate(inner, 1))
        return
    for line, value in chain([first], [second] if second else [], found):
        yield fields.row(source.at(line), value)


def _unwrapped(value: Any, options: CorpusOptions) -> list[Any] | None:
    """The rows inside a file's only object: under its one list, or column by column as pandas writes them."""
    if not isinstance(value, dict) or {"messages", "spans"} & value.keys():
        return None
    if any(isinstance(take(dict(value), name), str) for name in (options.text_column or "text", *fields.TEXT_NAMES)):
        return None
    columns = list(value.values())
    if all(isinstance(column, dict) and column.keys() == columns[0].keys() for column in columns) and columns:
        if all(index.isdigit() for index in columns[0]):
            return [{name: column[index] for name, column in value.items()} for index in columns[0]]
        return [{"id": name} | row for name, row in value.items()]
    lists = [column for column in columns if isinstance(column, list)]
    if len(lists) == 1 and all(isinstance(item, dict) for item in lists[0]):
        return lists[0]
    if lists and len(lists) == len(columns) and len(set(map(len, lists))) == 1:
        return [dict(zip(value, row, strict=True)) for row in zip(*lists, strict=True)]
    return None


def values(source: Source) -> Iterator[tuple[int, Any]]:
    """Each top-level value with its line, and for an array each item, so that a large file is never held."""
    with source.text() as file:
        scanner = _Scanner(source, file)
        while mark := scanner.peek():
            if mark != "[":
                yield scanner.line, scanner.value()
                continue
            scanner.advance(1)
            while scanner.peek() != "]":
                yield scanner.line, scanner.value()
                if scanner.peek() not in (",", "]"):
                    raise source.error(scanner.line, "this is not valid JSON (expected , or ]). Mend the file.")
                scanner.advance(scanner.peek() == ",")
            scanner.advance(1)


class _Scanner:
    SPACE = re.compile("[ \t\n\ufeff]*")

    def __init__(self, source: Source, file: IO[str]) -> None:
        self.source, self.file = source, file
        self.text, self.at, self.line = "", 0, 1
        self.decoder = json.JSONDecoder(object_pairs_hook=self._object)

    def advance(self, count: int) -> None:
        self.line += self.text.count("\n", self.at, self.at + count)
        self.at += count

    def peek(self) -> str:
        """The next character that is not a space, or nothing at the end."""
        while True:
            self.advance(len(space[0]) if (space := self.SPACE.match(self.text, self.at)) else 0)
            if self.at < len(self.text) or not self._fill():
                return self.text[self.at : self.at + 1]

    def value(self) -> Any:
        while True:
            try:
                value, end = self.decoder.raw_decode(self.text, self.at)
            except json.JSONDecodeError as error:
                cut_short = error.pos > len(self.text) - 16 or error.msg.startswith("Unterminated")
                line = self.line + self.text.count("\n", self.at, error.pos)
                if not (cut_short and self._fill()):
                    raise self.source.error(line, f"this is not valid JSON ({error.msg}). Mend the file.") from None
            except (RecursionError, ValueError) as error:
                raise self.source.error(self.line, f"this JSON cannot be read ({first_line(error)}).") from None
            else:
                self.advance(end - self.at)
                return value

    def _fill(self) -> bool:
        held = len(self.text) - self.at
        if held > MAX_VALUE:
            raise self.source.error(
                self.line, f"one value has over {MAX_VALUE:,} characters. Split it into JSON Lines."
            )
        more = self.file.read(max(CHUNK, held))
        self.text, self.at = self.text[self.at :] + more, 0
        return bool(more)

    def _object(self, pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for name, value in pairs:
            if found.setdefault(name, value) != value and value == value:  # NaN differs from itself
                raise self.source.error(self.line, f"an object has the key {name!r} twice. Keep one.")
        return found
