"""Bracketed trees: the Penn Treebank's, whose tags become `xpos`, and SST's, whose root has the label."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice

from attnwh.ingest.corpus import ReadSettings, Record, Word
from attnwh.ingest.corpus.formats.input_file import MAX_LINE, InputFile
from attnwh.support import AttnwhError

# A leaf, an opening with its tag, a closing, or what should not be there. SST has no-break spaces inside words.
PIECE = re.compile(r"\(([^\s()]+)\s+([^\s()]+)\s*\)|(\()[^\s()]*|(\))|\S", re.ASCII)
BRACKETS = {"-LRB-": "(", "-RRB-": ")", "-LSB-": "[", "-RSB-": "]", "-LCB-": "{", "-RCB-": "}"}
TRACE = "-NONE-"


def recognises(source: InputFile) -> bool:
    """Whether the file starts with trees, of which one at least branches."""
    with suppress(AttnwhError):
        first = islice(_trees(source, enumerate(source.start)), 5)
        return any(len(leaves) > 1 for _, _, leaves in first)
    return False


def read(source: InputFile, settings: ReadSettings) -> Iterator[Record]:
    continues = settings.annotated_unit == "document"
    for line, tree, leaves in _trees(source, source.lines()):
        rated = re.match(r"\(\s*([0-9]+)\s", tree)
        words: list[Word] = []
        for tag, written in leaves:
            form, start = (
                BRACKETS.get(written) or re.sub(r"\\([/*])", r"\1", written),
                words[-1].end + 1 if words else 0,
            )
            if tag != TRACE:
                words.append(Word(form, start, start + len(form), xpos=None if rated else tag))
        text, label = " ".join(word.form for word in words), rated and rated[1]
        yield Record(text, source.at(line), words, label=label, meta={"tree": tree}, continues=continues)


def _trees(source: InputFile, lines: Iterable[tuple[int, str]]) -> Iterator[tuple[int, str, list[tuple[str, str]]]]:
    """Each tree's first line, its text, and its leaves as a tag and a word."""
    first = depth = size = 0
    pieces: list[str] = []
    leaves: list[tuple[str, str]] = []
    for number, line in lines:
        for piece in PIECE.finditer(line):
            first, depth = first if pieces else number, depth + bool(piece[3]) - bool(piece[4])
            if depth < 0 or not piece.lastindex or (size := size + len(piece[0])) > MAX_LINE:
                raise source.error(
                    number, "expected brackets that match, with leaves such as (NN soup). Mend the tree."
                )
            pieces.append(piece[4] or f" {piece[0]}")
            leaves += [(piece[1], piece[2])] if piece[1] else []
            if not depth:
                if len(leaves) > 1 and not re.search(r"\([^\s()]+ \(", "".join(pieces)):
                    raise source.error(first, "the tree has no tags, so its words cannot be told. Give plain text.")
                yield first, "".join(pieces).strip(), leaves
                pieces, leaves, size = [], [], 0
    if depth:
        raise source.error(first, "the tree is never closed. Was the file cut short?")
