"""Finding a corpus's files, telling their format, and reading them as records."""

import glob
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from attnwh.ingest.corpus.formats.annotated import conllu, iob2, semeval
from attnwh.ingest.corpus.formats.prose import labelled, pan, text, wikiextractor
from attnwh.ingest.corpus.formats.questions import babi, hotpotqa, squad
from attnwh.ingest.corpus.formats.source import Source
from attnwh.ingest.corpus.formats.tables import csv, json, memory, parquet, xlsx
from attnwh.ingest.corpus.formats.tables.fields import NamedFields, records
from attnwh.ingest.corpus.records import Record
from attnwh.ingest.corpus.settings import ReadSettings
from attnwh.support import AttnwhError, note

DEMO = Path(__file__).with_name("demo.conllu")
NOT_CORPUS = re.compile(r"(.*[_-])?(readme|licen[cs]e|copying)\b.*|source\.txt|thumbs\.db|desktop\.ini", re.IGNORECASE)


class Format(NamedTuple):
    """How to tell a format, and how to read it."""

    suffixes: tuple[str, ...]
    recognises: Callable[[Source], bool]
    read: Callable[[Source, ReadSettings], Iterator[Any]]
    has_fields: bool = False  # `read` then gives rows of named fields, and otherwise records


# In the order in which they are tried: binary formats first, then the particular before the general.
FORMATS = {
    "parquet": Format((".parquet", ".pq"), parquet.recognises, parquet.rows, has_fields=True),
    "xlsx": Format((".xlsx", ".xlsm"), xlsx.recognises, xlsx.rows, has_fields=True),
    "pan": Format((".xml",), lambda source: False, pan.read),
    "wikiextractor": Format((), wikiextractor.recognises, wikiextractor.read),
    "iob2": Format((".iob2",), iob2.recognises, iob2.read),
    "conllu": Format((".conllu", ".conll", ".conllx"), conllu.recognises, conllu.read),
    "squad": Format((), squad.recognises, squad.read),
    "hotpotqa": Format((), hotpotqa.recognises, hotpotqa.read),
    "babi": Format((), babi.recognises, babi.read),
    "semeval": Format((), semeval.recognises, semeval.read),
    **dict.fromkeys(("json", "jsonl"), Format((".json", ".jsonl", ".ndjson"), json.recognises, json.rows, True)),
    **dict.fromkeys(("csv", "tsv"), Format((".csv", ".tsv", ".tab"), csv.recognises, csv.rows, True)),
    "labelled": Format((), labelled.recognises, labelled.read),
    "text": Format((), text.recognises, text.read),
}


def read(settings: ReadSettings) -> Iterator[Record]:
    if settings.in_memory:
        yield from memory.read(settings.corpus, settings)
        return
    if str(settings.corpus) == "-":
        with tempfile.TemporaryDirectory() as scratch:  # telling the format and encoding takes a second reading
            with (path := Path(scratch, "input")).open("wb") as file:
                shutil.copyfileobj(sys.stdin.buffer, file)
            yield from _read(Source(path, "standard input", settings.encoding), settings)
        return
    for source in _sources(DEMO if settings.corpus is None else settings.corpus, settings):
        yield from _read(source, settings)


def rows(path: Path, settings: ReadSettings) -> Iterator[NamedFields]:
    """The named fields of a file that is not a corpus."""
    if not path.is_file():
        raise AttnwhError(f"There is no file named {str(path)!r}.")
    source = Source(path, str(path), settings.encoding)
    if not (format := FORMATS[format_of(source, settings)]).has_fields:
        raise source.error(None, "expected rows with named fields. Give JSON Lines, CSV, TSV, Parquet or xlsx.")
    return format.read(source, settings)


def _read(source: Source, settings: ReadSettings) -> Iterator[Record]:
    format = FORMATS[format_of(source, settings)]
    found = format.read(source, settings)
    for number, record in enumerate(records(found, settings) if format.has_fields else found):
        record.doc = source.document if record.doc is None else record.doc
        record.continues &= number > 0
        yield record


def format_of(source: Source, settings: ReadSettings) -> str:
    """A file's format: the first whose ending it has, or that recognises its content."""
    fitting = (
        name for name, format in FORMATS.items() if source.suffix in format.suffixes or format.recognises(source)
    )
    return settings.input_format or next(fitting)


def _sources(corpus: str | os.PathLike[str], settings: ReadSettings) -> list[Source]:
    path = Path(corpus).expanduser()
    if path.is_file():
        return [Source(path, str(corpus), settings.encoding)]
    if path.exists() and not path.is_dir():
        raise AttnwhError(f"{corpus} is a pipe or a device. Send it to standard input, with --corpus -.")
    if not str(corpus):
        raise AttnwhError("--corpus is empty. Name a file, or leave the option out for the demo corpus.")
    folder = path.is_dir()
    pattern = f"{glob.escape(str(path))}/**" if folder else str(path)
    paths = sorted(p for p in map(Path, glob.glob(pattern, recursive=True)) if p.is_file())  # noqa: PTH207
    if not paths:
        raise AttnwhError(f"There is no file {'in' if folder else 'named'} {str(corpus)!r}. Check --corpus.")
    root = Path(os.path.commonpath([p.parent for p in paths]))
    sources = [Source(p, str(p), settings.encoding, p.relative_to(root).as_posix()) for p in paths]
    sources = _corpus_of(path, sources, settings) if folder else sources
    if len(sources) == 1:
        sources[0].document = None
    return sources


def _corpus_of(folder: Path, sources: list[Source], settings: ReadSettings) -> list[Source]:
    """A folder's files, less the notes that lie beside a corpus."""
    if any(source.suffix in FORMATS["pan"].suffixes for source in sources):
        sources = [source for source in sources if source.path.name != pan.TRUTH]
    kept = [(s, format_of(s, settings)) for s in sources if not NOT_CORPUS.fullmatch(s.path.name)]
    formats = sorted({name for _, name in kept})
    if len(formats) != 1:
        raise AttnwhError(
            f"{folder} holds {' and '.join(formats) or 'no'} files. "
            f"Give --corpus a glob that picks one kind, such as '{folder}/*{kept[0][0].suffix if kept else ''}'."
        )
    if others := [source.path.name for source in sources if NOT_CORPUS.fullmatch(source.path.name)]:
        note(f"Not read as part of the corpus: {', '.join(others)}. A glob would include them.")
    return [source for source, _ in kept]
