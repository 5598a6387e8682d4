"""Read named entities from files with a word and its tag on each line, in IOB1, IOB2 or BIOES.

The lines are converted to CoNLL-U and read by that format. Each entity becomes a span named `entity`.
"""

import re
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

from attnwh.ingest.corpus import ReadSettings, Record, Span, Word
from attnwh.ingest.corpus.formats.annotated import conllu
from attnwh.ingest.corpus.formats.input_file import InputFile

TAG = re.compile(r"O|[BIMESLU]-[^\s|]+")
CONTINUING_PREFIXES = "IMEL"  # the word may continue the entity before it
UNFINISHED_PREFIXES = "BIM"  # the next word may continue this word's entity
NEW_DOCUMENT = "-DOCSTART-"


class ColumnLayout(NamedTuple):
    """Which columns hold the word and its tag."""

    word: int
    tag: int
    numbered: bool = False  # whether the first column is the word's number

    def fits(self, cells: list[str]) -> bool:
        min_columns = 3 if self.numbered else 2
        if len(cells) < min_columns or not TAG.fullmatch(cells[self.tag]):
            return False
        return not self.numbered or _is_number(cells[0])

    def middle_cells(self, cells: list[str]) -> list[str]:
        """The cells between the word and a tag in the last column."""
        return cells[self.word + 1 : -1] if self.tag == -1 else []


NUMBERED_LAYOUTS = ColumnLayout(1, 2, True), ColumnLayout(1, -1, True)  # the first is Universal NER's
UNNUMBERED_LAYOUTS = ColumnLayout(0, -1), ColumnLayout(1, 0)  # CoNLL-2003's, and the MIT corpora's


def recognises(file: InputFile) -> bool:
    """Whether nearly all of the first rows fit one layout. The very first must fit, which a table's header does not."""
    rows = _first_rows(file)
    layout = _detect_layout(rows)
    fitting = [cells for cells in rows if layout.fits(cells) and cells[layout.word].count(" ") < 3]
    tag_column_is_fixed = layout.tag != -1 or len(set(map(len, fitting))) == 1
    return len(fitting) >= max(2, 0.8 * len(rows)) and tag_column_is_fixed and fitting[0] is rows[0]


def read(file: InputFile, settings: ReadSettings) -> Iterator[Record]:
    rows = _first_rows(file)
    layout = _detect_layout(rows)
    sample = list(filter(layout.fits, rows))
    labels = {cells[layout.tag][2:] for cells in sample}
    span_name = "chunk" if {"NP", "VP"} <= labels else "entity"  # CoNLL-2000 tags phrases, not entities
    for record in conllu.parse_lines(file, _as_conllu(file, layout, sample), settings):
        record.spans += _tagged_spans(span_name, record.words or [])
        yield record


def _tagged_spans(name: str, words: list[Word]) -> list[Span]:
    """Collect the spans that the words' tags mark. Each word's tag is the last item of its `misc`."""
    spans: list[Span] = []
    open_label = None
    for word in words:
        tag = (word.misc or "").rpartition("|")[2]
        prefix, _, label = tag.partition("-")
        if prefix in CONTINUING_PREFIXES and label == open_label:
            spans[-1].end = word.end
        elif label:
            spans.append(Span(name, word.start, word.end, label))
        open_label = label if label and prefix in UNFINISHED_PREFIXES else None
    return spans


def _is_number(cell: str) -> bool:
    return re.fullmatch("[0-9]{1,9}", cell) is not None


def _split_cells(line: str) -> list[str]:
    separator = "\t" if "\t" in line.strip() else " +"
    return [cell.strip(" ") for cell in re.split(separator, line.strip(" \t"))]


def _first_rows(file: InputFile) -> list[list[str]]:
    return [_split_cells(line) for line in file.first_lines[:200] if not line.startswith(("#", NEW_DOCUMENT))]


def _detect_layout(rows: list[list[str]]) -> ColumnLayout:
    first_column = [cells[0] for cells in rows]
    increments = sum(_is_number(a) and b == str(int(a) + 1) for a, b in pairwise(first_column))
    is_numbered = first_column[:1] in (["0"], ["1"]) and increments >= (len(first_column) - 1) / 3
    layouts = NUMBERED_LAYOUTS if is_numbered else UNNUMBERED_LAYOUTS
    return max(layouts, key=lambda layout: sum(map(layout.fits, rows)))


def _find_xpos_column(layout: ColumnLayout, sample: list[list[str]]) -> int | None:
    """Among the middle cells, the first column that is mostly in capitals is taken as the part of speech."""
    for index, column in enumerate(zip(*map(layout.middle_cells, sample), strict=False)):
        if sum(map(str.isupper, column)) > len(column) / 2:
            return index
    return None


def _as_conllu(file: InputFile, layout: ColumnLayout, sample: list[list[str]]) -> Iterator[tuple[int, str]]:
    """Yield the lines as CoNLL-U. The tag, and any middle cells other than the part of speech, go to MISC."""
    xpos_column = _find_xpos_column(layout, sample)
    id_offset = 1 if sample and sample[0][0] == "0" else 0  # CoNLL-U counts words from 1
    word_id = 0
    for number, line in file.lines():
        cells = _split_cells(line)
        is_metadata = line.startswith("# ") and " = " in line
        if line.startswith(NEW_DOCUMENT):
            yield number, ""
            yield number, "# newdoc"
            word_id = 0
        elif layout.fits(cells) and not is_metadata:
            word_id = int(cells[0]) + id_offset if layout.numbered else word_id + 1
            middle = layout.middle_cells(cells)
            xpos = middle.pop(xpos_column) if xpos_column is not None and xpos_column < len(middle) else "_"
            misc = "|".join([*middle, cells[layout.tag]])
            yield number, "\t".join([str(word_id), cells[layout.word], "_", "_", xpos, "_", "_", "_", "_", misc])
        elif not line.strip() or line.startswith("#"):
            yield number, line
            word_id = 0
        else:
            raise file.error(
                number, "expected a word and O, B-TYPE or I-TYPE, in the same columns as on other lines. Fix the line."
            )
