"""Finding a corpus's files, telling their format, and reading them as records."""

import glob
import os
import re
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from more_itertools import flatten, unique_everseen

from attnwh.ingest.corpus import builtin, selection
from attnwh.ingest.corpus.builtin import DEMO
from attnwh.ingest.corpus.formats.annotated import conllu, iob2, semeval, trees
from attnwh.ingest.corpus.formats.input_file import InputFile
from attnwh.ingest.corpus.formats.json_values import is_json, json_values
from attnwh.ingest.corpus.formats.prose import labelled, pan, text, wikiextractor
from attnwh.ingest.corpus.formats.questions import babi, hotpotqa, squad
from attnwh.ingest.corpus.formats.tables import arrow, csv, json, memory, parallel, xlsx
from attnwh.ingest.corpus.formats.tables.fields import NamedFields, records
from attnwh.ingest.corpus.records import Record
from attnwh.ingest.corpus.settings import COLUMNS, GRID, LAYOUT, TEXT_FILE, WORKBOOK, ReadSettings, SelectSettings
from attnwh.ingest.corpus.summary import CorpusSummary
from attnwh.ingest.corpus.template import Template
from attnwh.support import AttnwhError, counted_as, note
from attnwh.support.settings import Need

NOT_CORPUS = re.compile(r"(.*[_-])?(readme|licen[cs]e|copying)\b.*|source\.txt|thumbs\.db|desktop\.ini", re.IGNORECASE)
PHOTOS = (".jpeg", ".jpg", ".png")  # that come with PAN 2018


class Format(NamedTuple):
    """How to tell a format, and how to read it."""

    suffixes: tuple[str, ...]
    recognises: Callable[[InputFile], bool]
    read: Callable[[InputFile, ReadSettings], Iterator[Any]]
    has_fields: bool = False  # `read` then gives rows of named fields, and otherwise records
    meets: tuple[Need, ...] = (TEXT_FILE,)
    lacks_units: tuple[str, ...] = ()


# In the order in which they are tried: binary formats first, then the particular before the general.
FORMATS = {
    "parquet": Format((".parquet", ".pq"), arrow.is_parquet, arrow.parquet_rows, True, ()),
    "arrow": Format((".arrow", ".feather"), arrow.is_arrow, arrow.arrow_rows, True, ()),
    "xlsx": Format((".xlsx", ".xlsm"), xlsx.recognises, xlsx.rows, True, (WORKBOOK, GRID)),
    "pan": Format((".xml",), lambda source: False, pan.read),
    "wikiextractor": Format((), wikiextractor.recognises, wikiextractor.read),
    "iob2": Format((".iob2", ".iob", ".bio"), iob2.recognises, iob2.read, lacks_units=("line",)),
    "conllu": Format(
        (".conllu", ".conllup", ".conll", ".conllx"), conllu.recognises, conllu.read, lacks_units=("line",)
    ),
    "squad": Format((), squad.recognises, squad.read, lacks_units=("document",)),
    "hotpotqa": Format((), hotpotqa.recognises, hotpotqa.read, lacks_units=("document",)),
    "babi": Format((), babi.recognises, babi.read, lacks_units=("line", "paragraph", "document")),
    "semeval": Format((), semeval.recognises, semeval.read, lacks_units=("line", "paragraph", "document")),
    "trees": Format((".mrg",), trees.recognises, trees.read, lacks_units=("line", "paragraph")),
    **dict.fromkeys(("json", "jsonl"), Format((".json", ".jsonl", ".ndjson"), is_json, json.rows, True)),
    "parallel": Format((), parallel.recognises, parallel.rows, True),
    **dict.fromkeys(
        ("csv", "tsv"), Format((".csv", ".tsv", ".tab"), csv.recognises, csv.rows, True, (TEXT_FILE, GRID))
    ),
    "labelled": Format((), labelled.recognises, labelled.read, lacks_units=("document",)),
    "text": Format((), text.recognises, text.read),
}
IN_MEMORY = FORMATS["arrow"]  # which has fields, and nothing of a file


def read(settings: ReadSettings, select: SelectSettings, summary: CorpusSummary) -> Iterator[Record]:
    """A corpus's records. If only its start is selected, nothing looks further ahead than it must."""
    partly = bool(select.limit and not select.sample)
    if settings.is_builtin:
        summary.begins(repr((settings.paths, settings.length, select.seed)).encode())
        yield from _templated(builtin.read(settings, select), settings, summary)
        return
    if settings.in_memory:
        yield from memory.read(settings.corpus, settings, summary)
        return
    with tempfile.TemporaryDirectory() as scratch:  # telling the format and encoding takes a second reading
        (kept := Path(scratch, "input")).touch()
        piped = InputFile(kept, "standard input", settings.encoding, None, partly, True)
        found = [[piped] if path == "-" else _sources(path, settings, partly) for path in settings.paths or [str(DEMO)]]
        for source in found[0] if len(found) == 1 else _joined(list(flatten(found))):
            yield from _read(source, settings, summary)


def lacking(settings: ReadSettings, summary: CorpusSummary) -> set[Need]:
    """What the reading options need, and none of the corpus's formats has."""
    formats = [FORMATS[name] for name in summary.formats] or [IN_MEMORY]
    met = {need for format in formats for need in format.meets}
    met |= {COLUMNS for format in formats if format.has_fields}
    met |= {LAYOUT for format in formats if settings.unit not in format.lacks_units}
    return {TEXT_FILE, WORKBOOK, GRID, COLUMNS, LAYOUT} - met


def rows(source: InputFile, settings: ReadSettings) -> Iterator[NamedFields]:
    """The named fields of a file that is not a corpus."""
    if not (format := FORMATS[format_of(source, settings)]).has_fields:
        raise source.error(None, "expected rows with named fields. Give JSON Lines, CSV, TSV, Parquet or xlsx.")
    return format.read(source, settings)


def _read(source: InputFile, settings: ReadSettings, summary: CorpusSummary) -> Iterator[Record]:
    format = FORMATS[name := format_of(source, settings)]
    summary.formats[source.suffix[1:] if FORMATS.get(source.suffix[1:]) is format else name] += 1  # tsv, not csv
    source.trimmed, summary.current_format = summary.trimmed, name
    found = format.read(source, settings)
    if not format.has_fields:
        summary.begins(source.first(1 << 16).replace(b"\r", b"")[: 1 << 15])
    for number, record in enumerate((records if format.has_fields else _templated)(found, settings, summary)):
        record.doc = source.document if record.doc is None else record.doc
        record.continues &= number > 0
        yield record


def _templated(found: Iterator[Record], settings: ReadSettings, summary: CorpusSummary) -> Iterator[Record]:
    """The records of a format without fields, put through any --template."""
    if not settings.template:
        return found
    note("--template makes new texts. Any words, annotations and spans of the corpus's own are not carried over.")
    return map(Template(settings.template, summary.blanks).refilled, selection.by_window(found, None))


def format_of(source: InputFile, settings: ReadSettings) -> str:
    """A file's format: the first whose ending it has, or that recognises its content. Flags for a table imply one."""
    names = ("xlsx", "csv") if settings.no_header else FORMATS
    fitting = (name for name in names if source.suffix in FORMATS[name].suffixes or FORMATS[name].recognises(source))
    found: str = settings.input_format or str(next(fitting, "csv"))
    guessed = found in ("text", "labelled") and not settings.input_format
    return "csv" if guessed and settings.text_fields and csv.has_column(source, settings) else found


def _joined(given: list[InputFile]) -> list[InputFile]:
    """The files of a repeated --corpus, as a glob for them all would give them: each once, and each a document."""
    sources = list(unique_everseen(given, key=lambda source: source.path.resolve()))
    if len(sources) < len(given):
        note(f"--corpus names {counted_as(len(given) - len(sources), 'file')} more than once. Each is read once.")
    own = [source for source in sources if not source.piped and not _saved_data_set(source.path.parent)]
    for source, name in zip(
        own, _documents([source.path.parent.resolve() / source.path.name for source in own]), strict=True
    ):
        source.document = name if len(sources) > 1 else None
    return sources


def _documents(paths: list[Path]) -> list[str]:
    """Files' names below the folder that holds them all."""
    root = os.path.commonpath([path.parent for path in paths] or [Path()])
    return [path.relative_to(root).as_posix() for path in paths]


def _sources(corpus: str, settings: ReadSettings, partly: bool) -> list[InputFile]:
    path = Path(corpus).expanduser()
    if path.is_file():
        return [InputFile(path, corpus, settings.encoding, None, partly)]
    if path.exists() and not path.is_dir():
        raise AttnwhError(f"{corpus} is a pipe or a device. Send it to standard input, with --corpus -.")
    if not corpus:
        raise AttnwhError("--corpus is empty. Name a file, or leave the option out for the demo corpus.")
    if saved := _saved_data_set(path):
        return [InputFile(p, str(p), None, None, partly) for p in saved]  # its files are shards, and no documents
    folder = path.is_dir()
    pattern = f"{glob.escape(str(path))}/**" if folder else str(path)
    paths = sorted(p for p in map(Path, glob.glob(pattern, recursive=True)) if p.is_file())  # noqa: PTH207
    if not paths:
        raise AttnwhError(f"There is no file {'in' if folder else 'named'} {corpus!r}. Check --corpus.")
    sources = [
        InputFile(p, str(p), settings.encoding, name, partly) for p, name in zip(paths, _documents(paths), strict=True)
    ]
    sources = _corpus_of(path, sources, settings) if folder else sources
    if len(sources) == 1:
        sources[0].document = None
    return sources


def _saved_data_set(folder: Path) -> list[Path]:
    """The files of a folder that Hugging Face's `save_to_disk` wrote, if it is one."""
    if (folder / "dataset_dict.json").is_file():
        splits = ", ".join(sorted(str(path.parent) for path in folder.glob("*/state.json")))
        raise AttnwhError(f"{folder} holds several splits of a data set. Give --corpus one: {splits}.")
    if not all((folder / name).is_file() for name in ("state.json", "dataset_info.json")):
        return []
    state = InputFile(folder / "state.json", str(folder / "state.json"))
    try:
        return [folder / Path(file["filename"]).name for _, file in json_values(state, under="_data_files")]
    except (KeyError, TypeError):
        raise state.error(None, "this does not list the data set's files. Give --corpus its .arrow files.") from None


def _corpus_of(folder: Path, sources: list[InputFile], settings: ReadSettings) -> list[InputFile]:
    """A folder's files, less the notes that lie beside a corpus."""
    if any(source.suffix in FORMATS["pan"].suffixes for source in sources):
        if photos := sum(source.suffix in PHOTOS for source in sources):
            note(f"Not read as part of the corpus: {photos:,} photos.")
        sources = [source for source in sources if source.suffix not in PHOTOS and not pan.is_truth(source)]
    kept = [source for source in sources if not NOT_CORPUS.fullmatch(source.path.name)]
    told = {source.suffix if source.partly else source.name: source for source in reversed(kept)}
    formats = sorted({format_of(source, settings) for source in told.values()})
    if len(formats) != 1:
        raise AttnwhError(
            f"{folder} holds {' and '.join(formats) or 'no'} files. "
            f"Give --corpus a glob that picks one kind, such as '{folder}/*{kept[0].suffix if kept else ''}'."
        )
    if others := [source.path.name for source in sources if NOT_CORPUS.fullmatch(source.path.name)]:
        note(f"Not read as part of the corpus: {', '.join(others)}. A glob would include them.")
    return kept
