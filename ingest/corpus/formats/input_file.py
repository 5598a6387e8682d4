"""One input file as text, however it was saved: the one place that decodes."""

import codecs
import gzip
import io
import math
import re
import shutil
import sys
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import IO, Any, cast

from charset_normalizer import from_bytes

from attnwh.support import AttnwhError, note

MAX_LINE = 10_000_000  # characters
MAX_EXPANSION = 200  # text shrinks 3 to 20 times when it is compressed
MIN_UNPACKED = 64 << 20  # bytes that a file may always unpack to
START = 1 << 23  # bytes from which the encoding is told
# What Windows-1252 text never has: a NUL, a character of UTF-8, or two words of another script.
NOT_WINDOWS = re.compile(rb"\0|[\xc2-\xdf][\x80-\xbf]|[\xe0-\xf4][\x80-\xbf]{2}|[\xc0-\xff]{3}\s[\xc0-\xff]{2}")


@dataclass
class InputFile:
    path: Path
    name: str  # as the user knows it
    declared_encoding: str | None = None
    document: str | None = None  # its name among several files, each of which is a document
    partly: bool = False  # whether only its start may be wanted, so that no check should go through all of it
    piped: bool = False  # whether it is standard input, of which `path` keeps what has been read
    trimmed: dict[str, str] = field(default_factory=dict)  # as `CorpusSummary` has it

    @classmethod
    def of_file(cls, path: Path | None, flag: str) -> "InputFile":
        if not (path and path.is_file()):
            raise AttnwhError(f"There is no file named {str(path)!r}. Check {flag}.")
        return cls(path, str(path))

    @property
    def suffix(self) -> str:
        return Path(self.name.lower().removesuffix(".gz")).suffix

    def error(self, line: int | None, problem: str) -> AttnwhError:
        return AttnwhError(f"{self.at(line)}: {problem}")

    def at(self, line: int | None) -> str:
        return f"{self.name}, line {line}" if line else self.name

    def check_unpacked(self, size: int) -> None:
        if size > max(MIN_UNPACKED, MAX_EXPANSION * self.path.stat().st_size):
            raise self.error(
                None, f"it unpacks to over {MAX_EXPANSION} times its size. If that is right, unpack it first."
            )

    @contextmanager
    def binary(self) -> Iterator[IO[bytes]]:
        """Open the file, unpacking it if it is gzipped."""
        if self._is_gzip and not self.partly:
            _ = self._checked
        with self._unpacking() as file:
            yield file

    @contextmanager
    def seekable(self) -> Iterator[IO[bytes]]:
        """The unpacked file, open for random access, for the formats that keep their index at the end."""
        copied = (self._is_gzip and self._checked) or self.piped
        with self.binary() as file, tempfile.TemporaryFile() as copy:
            if copied:
                shutil.copyfileobj(file, copy)
                copy.seek(0)
            yield copy if copied else file

    def _packed(self) -> IO[bytes]:
        return io.BufferedReader(_Piped(self.path, "r+"), 1 << 16) if self.piped else self.path.open("rb")

    @contextmanager
    def _unpacking(self) -> Iterator[IO[bytes]]:
        try:
            with self._packed() as file:
                yield cast(IO[bytes], gzip.open(file)) if self._is_gzip else file  # noqa: SIM115
        except (EOFError, gzip.BadGzipFile, zlib.error) as error:
            raise self.error(None, f"the gzip data is damaged ({error}). Copy it again.") from None

    @cached_property
    def _is_gzip(self) -> bool:
        with self._packed() as file:
            return file.read(2) == b"\x1f\x8b"

    @cached_property
    def _checked(self) -> bool:
        """Unpack the file once, so that damage or a bomb is refused at the start."""
        with self._unpacking() as file:
            while file.read(1 << 20):
                self.check_unpacked(file.tell())
        return True

    def pieces(self) -> Iterator[tuple[int, str]]:
        """The decoded lines with their numbers, any ending read as a newline. One over the limit comes in pieces."""
        number, size, encoding = 1, 0, self.encoding
        with self.binary() as file:
            text = io.TextIOWrapper(file, encoding)
            try:
                while piece := text.readline(MAX_LINE + 1):
                    if (size := size + len(piece)) > MIN_UNPACKED and self.partly and self._is_gzip:
                        self.check_unpacked(size)
                    yield number, piece
                    number += piece.endswith("\n")
            except UnicodeError as error:
                if isinstance(error, UnicodeDecodeError):  # it decodes some way ahead
                    number += error.object[: error.start].count(b"\n")
                raise self.error(number, f"this is not {encoding} text. Name the file's --encoding.") from None

    def lines(self) -> Iterator[tuple[int, str]]:
        """Each line with its number, without its ending or a byte order mark (files get concatenated)."""
        for number, piece in self.pieces():
            if len(line := piece.removesuffix("\n")) > MAX_LINE:
                raise self.error(number, f"the line has over {MAX_LINE:,} characters. Split it.")
            yield number, line.lstrip("\ufeff")

    @cached_property
    def start(self) -> list[str]:
        """The first lines that are not blank, to tell the format by."""
        text = self.first(1 << 18).decode(self.encoding, "replace")[: 1 << 16].lstrip("\ufeff")
        return [line for line in re.split("\r\n?|\n", text) if line.strip()]

    @property
    def whole_lines(self) -> list[str]:
        """`start` without its last line, which may have been cut."""
        return self.start[:-1] or self.start

    @cached_property
    def magic(self) -> bytes:
        return self.first(8)

    @cached_property
    def encoding(self) -> str:
        """The encoding as declared, else as charset_normalizer tells it from the start. Failing both, UTF-8."""
        if self.declared_encoding:
            try:
                "a".encode(self.declared_encoding)
            except (LookupError, ValueError):
                raise AttnwhError(f"--encoding {self.declared_encoding} is unknown. Try utf-8.") from None
            return self.declared_encoding
        start = _whole_characters(self.first(START + 1))
        plausible = {  # almost any bytes decode as these, and offered freely they would garble sound text
            "utf_16_le": start[1::2].count(0) > len(start) / 8,
            "utf_16_be": start[::2].count(0) > len(start) / 8,
            "cp1252": not NOT_WINDOWS.search(start),
        }
        choices = ["utf_8", "utf_16", "utf_32", *filter(plausible.get, plausible)]
        best = from_bytes(start, cp_isolation=choices, threshold=math.inf, preemptive_behaviour=False).best()
        if best and best.encoding == "cp1252":
            note(f"{self.name} is not UTF-8: reading it as Windows-1252 (see --encoding).")
        return codecs.lookup(best.encoding).name if best else "utf-8"

    def first(self, size: int) -> bytes:
        with self.binary() as file:
            return file.read(size)


class _Piped(io.FileIO):
    """The file that keeps standard input, so that it can be read more than once. At its end, more is fetched."""

    def readinto(self, buffer: Any) -> int:
        if not (count := super().readinto(buffer)):
            count = self.write(more := sys.stdin.buffer.read(len(buffer)))
            buffer[:count] = more
        return count


def _whole_characters(data: bytes) -> bytes:
    """No more than START bytes, cut where neither UTF-8 nor UTF-16 is in the middle of a character."""
    in_utf8 = (n for n in range(START, 0, -4) if data[n] & 0xC0 != 0x80)  # not before a continuation byte
    cuts = (n for n in in_utf8 if 0xD8 not in (data[n - 1] & 0xFC, data[n - 2] & 0xFC))  # nor after a high surrogate
    return data[: next(cuts, START)] if len(data) > START else data
