"""The values in a file of JSON or JSON Lines, streamed by ijson so that a large file is never held."""

import re
from collections.abc import Iterator
from contextlib import suppress
from decimal import Decimal
from itertools import takewhile
from typing import Any

import ijson.backends.python as ijson  # the C backend spoils half an emoji, and crashes on a very long number
import regex
from ijson import JSONError, sendable_list

from attnwh.ingest.corpus.formats.input_file import InputFile
from attnwh.support import first_line

MAX_VALUE = 64_000_000  # characters
SLICE = 1 << 20  # bytes whose events are held at a time
OUTSIDE_STRINGS = r'"(?:[^"\\\n]++|\\.)*+"(*SKIP)(*FAIL)|'
# What JSON forbids and people's files have: Python's NaN, a joined file's byte order mark, a comma after the last item.
LENIENT = regex.compile(OUTSIDE_STRINGS + r"(NaN|-?Infinity)|\ufeff|,(?=\s*+\])")
UNFINISHED = regex.compile(OUTSIDE_STRINGS + r'"[^\n]*+\Z|,\s*+\Z|[-\w]++(*SKIP)\Z')


def is_json(source: InputFile) -> bool:
    return re.match(r'\s*(\[\s*)?\{\s*"[^"]*"\s*:|\s*\[\s*"[^"]*"\s*,', "".join(source.start[:4])) is not None


def json_values(source: InputFile, under: str | None = None) -> Iterator[tuple[int, Any]]:
    """Each top-level value with the line on which it starts, and for an array each of its items.

    So too for an array `under` that key of a top-level object, whose other keys are then passed over.
    """
    parser = _Parser(source)
    try:
        for event in parser.events:
            yield from parser.unwrapped(under) if under and event[0] == "start_map" else parser.items(event)
    except JSONError as error:
        raise source.error(parser.line, f"this is not valid JSON ({first_line(error)[:60]}). Mend the file.") from None
    except (RecursionError, ValueError) as error:
        raise source.error(parser.line, f"this JSON cannot be read ({first_line(error)}).") from None
    finally:
        parser.abandon()


class _Parser:
    """Feeds ijson a line at a time, so as to know which line each of its events is from."""

    def __init__(self, source: InputFile) -> None:
        self.source, self._found = source, sendable_list()
        self._ijson = ijson.basic_parse_coro(self._found, multiple_values=True)
        self.events = self._parse()
        self.line = 0
        self.begin()

    def begin(self) -> None:
        """Start on a value. Its size is at least what has been read since, and at least what that has spelt."""
        self.read = self.spelt = 0

    def check(self, size: int) -> None:
        if size > MAX_VALUE:
            raise self.source.error(
                self.line, f"one value has over {MAX_VALUE:,} characters. Split it into several lines of JSON."
            )

    def items(self, event: tuple[str, Any]) -> Iterator[tuple[int, Any]]:
        for first in self.until("end_array") if event[0] == "start_array" else [event]:
            yield self.line, self.value(*first)
            self.begin()
        self.begin()

    def unwrapped(self, under: str) -> Iterator[tuple[int, Any]]:
        """The items under one key of the object that has begun or, if it lacks that key, the object."""
        line, others, wraps = self.line, {}, False
        for _, name in self.until("end_map"):
            if name == under:
                wraps = True
                yield from self.items(next(self.events))
            else:
                others[name] = self.value(*next(self.events))
        self.begin()
        yield from [] if wraps else [(line, others)]

    def value(self, event: str, scalar: Any) -> Any:
        if event == "start_array":
            return [self.value(*first) for first in self.until("end_array")]
        if event != "start_map":
            return float(scalar) if isinstance(scalar, Decimal) else scalar
        found: dict[str, Any] = {}
        for _, name in self.until("end_map"):
            if found.setdefault(name, value := self.value(*next(self.events))) != value:
                raise self.source.error(self.line, f"an object has the key {name!r} twice. Keep one.")
        return found

    def until(self, end: str) -> Iterator[tuple[str, Any]]:
        return takewhile(lambda event: event[0] != end, self.events)

    def abandon(self) -> None:
        """End a reading that stopped early. ijson would otherwise print its complaint as it is collected."""
        with suppress(JSONError):
            self._ijson.close()

    def _parse(self) -> Iterator[tuple[str, Any]]:
        self._ijson.send(b"[]")  # gives no values, and makes an empty file no error
        for data in self._mended():
            for at in range(0, len(data), SLICE):
                self._ijson.send(data[at : at + SLICE])
                for event in self._found:
                    self.spelt += len(event[1]) + 2 if isinstance(event[1], str) else 1
                    self.check(self.spelt)
                    yield event
                self._found.clear()
        self._ijson.close()

    def _mended(self) -> Iterator[bytes]:
        """The file as strict JSON. A string or word that the next piece may complete waits for it."""
        text = ""
        for self.line, piece in self.source.pieces():  # noqa: B020
            self.check(self.read)
            self.read += len(piece)
            text += piece
            ends_plainly = text.endswith("\n") and not text.rstrip().endswith(",")
            cut = match.start() if not ends_plainly and (match := UNFINISHED.search(text)) else len(text)
            yield _strict(text[:cut])
            text = text[cut:]
        yield _strict(text + "\n")


def _strict(text: str) -> bytes:
    if any(mark in text for mark in ("NaN", "Infinity", "\ufeff", "]")):  # most lines need no search
        text = LENIENT.sub(lambda match: "null" if match[1] else "", text)
    return text.encode()
