"""One input file as text, however it was saved: the one place that decodes."""

import codecs
import gzip
import io
import re
import shutil
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import IO, Any

from attnwh.support.errors import AttnwhError, note

MAX_LINE = 10_000_000  # characters
MAX_EXPANSION = 200  # text shrinks 3 to 20 times when it is compressed
MIN_UNPACKED = 64 << 20  # bytes that a file may always unpack to
CHUNK = 1 << 20
BOMS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}


@dataclass
class Source:
    path: Path
    name: str  # as the user knows it
    declared_encoding: str | None = None
    document: str | None = None  # its name among several files, each of which is a document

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
        with self.path.open("rb") as file:
            if file.peek(2)[:2] != b"\x1f\x8b":
                yield file
                return
            try:
                yield io.BufferedReader(_Unpacking(self, gzip.GzipFile(fileobj=file)))
            except (EOFError, gzip.BadGzipFile, zlib.error) as error:
                raise self.error(None, f"the gzip data is damaged ({error}). Copy it again.") from None

    @contextmanager
    def seekable(self) -> Iterator[IO[bytes]]:
        """For the formats that keep their index at the end."""
        with self.binary() as file:
            if file.seekable():
                yield file
                return
            with tempfile.TemporaryFile() as copy:
                shutil.copyfileobj(file, copy)
                yield copy

    @contextmanager
    def text(self) -> Iterator[IO[str]]:
        """The decoded file, with every kind of line ending read as a newline."""
        encoding = self.encoding
        with self.binary() as file:
            try:
                yield io.TextIOWrapper(file, encoding)
            except UnicodeError as error:
                raise self.error(None, f"it is not {encoding} ({error}). Name its --encoding.") from None

    def lines(self) -> Iterator[tuple[int, str]]:
        """Each line with its number, without its ending or a byte order mark (files get concatenated)."""
        with self.text() as file:
            for number, line in enumerate(iter(lambda: file.readline(MAX_LINE + 1), ""), 1):
                if len(line := line.removesuffix("\n")) > MAX_LINE:
                    raise self.error(number, f"the line has over {MAX_LINE:,} characters. Split it.")
                yield number, line.lstrip("\ufeff")

    @cached_property
    def start(self) -> list[str]:
        """The first lines that are not blank, to tell the format by."""
        with self.text() as file:
            return [line for line in file.read(1 << 16).lstrip("\ufeff").split("\n") if line.strip()]

    @cached_property
    def magic(self) -> bytes:
        with self.binary() as file:
            return file.read(4096)

    @cached_property
    def encoding(self) -> str:
        if self.declared_encoding:
            try:
                "a".encode(self.declared_encoding)
            except LookupError:
                raise AttnwhError(f"--encoding {self.declared_encoding} is unknown. Try utf-8.") from None
            return self.declared_encoding
        for bom, encoding in BOMS.items():
            if self.magic.startswith(bom):
                return encoding
        even, odd = self.magic[::2].count(0), self.magic[1::2].count(0)
        if max(even, odd) > len(self.magic) / 8 and min(even, odd) < max(even, odd) / 10:
            return "utf-16-le" if odd > even else "utf-16-be"
        return self._utf8_or_windows()

    def _utf8_or_windows(self) -> str:
        """UTF-8 if all of it is. Windows-1252 if none of it is and its other bytes stand mostly alone."""
        decoder = codecs.getincrementaldecoder("utf-8")("surrogateescape")
        line, first_bad, good, bad, crowded = 1, 0, 0, 0, 0
        with self.binary() as file:
            while True:
                chunk = file.read(CHUNK)
                text = decoder.decode(chunk, final=not chunk)
                if not text.isascii():
                    strays = re.findall("[\udc80-\udcff]+", text)
                    if strays and not first_bad:
                        first_bad = line + text.count("\n", 0, text.index(strays[0]))
                    good += re.search("[^\0-\x7f\udc80-\udcff]", text) is not None
                    bad += sum(map(len, strays))
                    crowded += sum(len(run) for run in strays if len(run) > 3)
                line += chunk.count(b"\n")
                if not chunk:
                    break
        if not bad:
            return "utf-8"
        if b"\0" in self.magic:
            raise self.error(None, "it is not a text file. Save it as text, or name its --encoding.")
        if good or crowded > bad / 4:
            raise self.error(
                first_bad, "this is not UTF-8, and the file is not plainly Windows-1252. Name its --encoding."
            )
        note(f"{self.at(first_bad)} is not UTF-8: reading the file as Windows-1252 (see --encoding).")
        return "cp1252"


class _Unpacking(io.RawIOBase):
    def __init__(self, source: Source, file: gzip.GzipFile) -> None:
        self.source, self.file = source, file

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self.source.check_unpacked(self.file.tell())
        return self.file.readinto(buffer)
