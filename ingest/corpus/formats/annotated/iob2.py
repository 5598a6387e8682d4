"""Named entities as a word and its tag on each line, in IOB1, IOB2 or BIOES. Each becomes a span named `entity`."""

import re
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

from attnwh.ingest.corpus import ReadSettings, Record, Span
from attnwh.ingest.corpus.formats.annotated import conllu
from attnwh.ingest.corpus.formats.input_file import InputFile

TAG = re.compile(r"O|[BIMESLU]-[^\s|]+")
NEW_DOCUMENT = "-DOCSTART-"
EXPECTED = "expected a word and O, B-TYPE or I-TYPE, in the same columns as on the other lines. Mend the file."


class Layout(NamedTuple):
    """Which columns hold the word and its tag. Where the word is in the second, the first may number it."""

    word: int
    tag: int
    numbered: bool = False

    def fits(self, cells: list[str]) -> bool:
        enough = len(cells) > max(self.word, self.tag, 1 + self.numbered)
        return enough and bool(TAG.fullmatch(cells[self.tag])) and (not self.numbered or _is_number(cells[0]))

    def between(self, cells: list[str]) -> list[str]:
        return cells[self.word + 1 : -1] if self.tag == -1 else []


NUMBERED = Layout(1, 2, True), Layout(1, -1, True)  # the first is Universal NER's
BARE = Layout(0, -1), Layout(1, 0)  # CoNLL-2003's, and that of MIT's corpora


def recognises(source: InputFile) -> bool:
    """Whether nearly all of the first lines fit a layout, the very first among them: a table's header would not."""
    rows = _rows(source)
    layout = _layout(rows)
    fitting = [cells for cells in rows if layout.fits(cells) and cells[layout.word].count(" ") < 3]
    even = len(set(map(len, fitting))) == 1 or layout.tag != -1
    return len(fitting) >= max(2, 0.8 * len(rows)) and even and fitting[0] is rows[0]


def _is_number(cell: str) -> bool:
    return re.fullmatch("[0-9]{1,9}", cell) is not None


def _cells(line: str) -> list[str]:
    return [cell.strip(" ") for cell in re.split("\t" if "\t" in line.strip() else " +", line.strip(" \t"))]


def _rows(source: InputFile) -> list[list[str]]:
    return [_cells(line) for line in source.start[:200] if not line.startswith(("#", NEW_DOCUMENT))]


def _layout(rows: list[list[str]]) -> Layout:
    firsts = [cells[0] for cells in rows]
    counting = sum(_is_number(a) and b == str(int(a) + 1) for a, b in pairwise(firsts)) >= (len(firsts) - 1) / 3
    choices = NUMBERED if firsts[:1] in (["0"], ["1"]) and counting else BARE
    return max(choices, key=lambda layout: sum(map(layout.fits, rows)))


def read(source: InputFile, settings: ReadSettings) -> Iterator[Record]:
    rows = _rows(source)
    layout = _layout(rows)
    sample = list(filter(layout.fits, rows))
    name = "chunk" if {"NP", "VP"} <= {cells[layout.tag][2:] for cells in sample} else "entity"  # as in CoNLL-2000
    for record in conllu.records(source, _as_conllu(source, layout, sample), settings):
        inside = None
        for word in record.words or []:
            mark, _, label = (word.misc or "").rpartition("|")[2].partition("-")
            if mark in "IMEL" and label == inside:
                record.spans[-1].end = word.end
            elif label:
                record.spans.append(Span(name, word.start, word.end, label))
            inside = label if label and mark in "BIM" else None
        yield record


def _as_conllu(source: InputFile, layout: Layout, sample: list[list[str]]) -> Iterator[tuple[int, str]]:
    """Of the columns between a word and its tag, the first in capitals is its part of speech. The rest go to `misc`."""
    columns = enumerate(zip(*map(layout.between, sample), strict=False))
    pos = next((n for n, cells in columns if sum(map(str.isupper, cells)) > len(cells) / 2), None)
    count, offset = 0, int(bool(sample) and sample[0][0] == "0")
    for number, line in source.lines():
        cells = _cells(line)
        if line.startswith(NEW_DOCUMENT):
            yield from ((number, ""), (number, "# newdoc"))
            count = 0
        elif layout.fits(cells) and not (line.startswith("# ") and " = " in line):
            count = int(cells[0]) + offset if layout.numbered else count + 1
            others = layout.between(cells)
            xpos = others.pop(pos) if pos is not None and pos < len(others) else "_"
            misc = "|".join([*others, cells[layout.tag]])
            yield number, "\t".join([str(count), cells[layout.word], "_", "_", xpos, *"____", misc])
        elif not line.strip() or line.startswith("#"):
            yield number, line
            count = 0
        else:
            raise source.error(number, EXPECTED)
