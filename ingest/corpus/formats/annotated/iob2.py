"""Named entities as a word and its tag on each line, in IOB1, IOB2 or BIOES. Each becomes a span named `entity`."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from attnwh.ingest.corpus import ReadSettings, Record, Span
from attnwh.ingest.corpus.formats.annotated import conllu
from attnwh.ingest.corpus.formats.source import Source

TAG = re.compile(r"O|[BIMESLU]-[^\s|]+")
NEW_DOCUMENT = "-DOCSTART-"
EXPECTED = "expected a word and O, B-TYPE or I-TYPE, in the same columns as on the other lines. Mend the line."


class Layout(NamedTuple):
    """Which columns hold the word and its tag."""

    word: int
    tag: int

    def fits(self, cells: list[str]) -> bool:
        enough = len(cells) > max(self.word, self.tag, 1)
        return enough and bool(TAG.fullmatch(cells[self.tag])) and (self != NUMBERED or cells[0].isdigit())


NUMBERED, TAG_LAST, TAG_FIRST = Layout(1, 2), Layout(0, -1), Layout(1, 0)  # as in Universal NER, CoNLL-2003 and MIT's


def recognises(source: Source) -> bool:
    return _layout(source) is not None


def _cells(line: str) -> list[str]:
    return [cell.strip(" ") for cell in re.split("\t" if "\t" in line.strip() else " +", line.strip(" \t"))]


def _layout(source: Source) -> Layout | None:
    """The layout that nearly all of the first lines fit, the very first among them: a table's header would not."""
    lines = [line for line in source.start[:200] if not line.startswith(("#", NEW_DOCUMENT))]
    rows = list(map(_cells, lines))
    for layout in (NUMBERED, TAG_LAST, TAG_FIRST):
        fitting = [cells for cells in rows if layout.fits(cells) and cells[layout.word].count(" ") < 3]
        even = len(set(map(len, fitting))) == 1 or layout == NUMBERED
        if fitting and even and fitting[0] is rows[0] and len(fitting) >= max(2, 0.8 * len(rows)):
            return layout
    return None


def read(source: Source, settings: ReadSettings) -> Iterator[Record]:
    for record in conllu.records(source, _as_conllu(source), settings):
        inside = None
        for word in record.words or []:
            mark, _, label = (word.misc or "").rpartition("|")[2].partition("-")
            if mark in "IMEL" and label == inside:
                record.spans[-1].end = word.end
            elif label:
                record.spans.append(Span("entity", word.start, word.end, label))
            inside = label if label and mark in "BIM" else None
        yield record


def _as_conllu(source: Source) -> Iterator[tuple[int, str]]:
    """Of the columns between a word and its tag, the first is its part of speech, and the rest go to `misc`."""
    first = next((_cells(line) for line in source.start if not line.startswith("#")), [])
    layout, count = _layout(source) or (NUMBERED if NUMBERED.fits(first) else TAG_LAST), 0
    for number, line in source.lines():
        cells = _cells(line)
        if line.startswith(NEW_DOCUMENT):
            yield from ((number, ""), (number, "# newdoc"))
            count = 0
        elif layout.fits(cells) and not (line.startswith("# ") and " = " in line):
            xpos, *others = (cells[1:-1] if layout == TAG_LAST else []) or ["_"]
            id, misc = cells[0] if layout == NUMBERED else str(count := count + 1), [*others, cells[layout.tag]]
            yield number, "\t".join([id, cells[layout.word], "_", "_", xpos, *"____", "|".join(misc)])
        elif not line.strip() or line.startswith("#"):
            yield number, line
            count = 0
        else:
            raise source.error(number, EXPECTED)
