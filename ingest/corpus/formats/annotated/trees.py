"""Read bracketed trees. The Penn Treebank's tags become `xpos`, and the number at an SST tree's root is its label."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from attnwh.ingest.corpus import ReadSettings, Record, Word
from attnwh.ingest.corpus.formats.input_file import MAX_LINE, InputFile
from attnwh.support import AttnwhError

# Matches a leaf, an opening bracket with its tag, a closing bracket, or a stray character.
# Only ASCII white space separates, because SST has no-break spaces inside words.
ELEMENT = re.compile(r"\((?P<tag>[^\s()]+)\s+(?P<word>[^\s()]+)\s*\)|(?P<open>\()[^\s()]*|(?P<close>\))|\S", re.ASCII)
BRACKETS = {"-LRB-": "(", "-RRB-": ")", "-LSB-": "[", "-RSB-": "]", "-LCB-": "{", "-RCB-": "}"}
TRACE = "-NONE-"


class _Tree(NamedTuple):
    line: int
    text: str  # the whole tree on one line
    leaves: list[tuple[str, str]]  # each is a tag and a word


def recognises(file: InputFile) -> bool:
    """Whether the file starts with trees, at least one of which has several leaves."""
    with suppress(AttnwhError):
        first_trees = islice(_parse_trees(file, enumerate(file.first_lines)), 5)
        return any(len(tree.leaves) > 1 for tree in first_trees)
    return False


def read(file: InputFile, settings: ReadSettings) -> Iterator[Record]:
    continues = settings.annotated_unit == "document"
    for tree in _parse_trees(file, file.lines()):
        rating = re.match(r"\(\s*([0-9]+)\s", tree.text)
        words: list[Word] = []
        for tag, escaped in tree.leaves:
            if tag != TRACE:
                form = BRACKETS.get(escaped) or re.sub(r"\\([/*])", r"\1", escaped)
                start = words[-1].end + 1 if words else 0
                words.append(Word(form, start, start + len(form), xpos=None if rating else tag))
        text = " ".join(word.form for word in words)
        label = rating[1] if rating else None
        yield Record(text, file.location(tree.line), words, label=label, meta={"tree": tree.text}, continues=continues)


def _parse_trees(file: InputFile, lines: Iterable[tuple[int, str]]) -> Iterator[_Tree]:
    first_line = depth = size = 0
    elements: list[str] = []
    leaves: list[tuple[str, str]] = []
    for number, line in lines:
        for element in ELEMENT.finditer(line):
            if not elements:
                first_line = number
            if element["open"]:
                depth += 1
            elif element["close"]:
                depth -= 1
            elif element["tag"]:
                leaves.append((element["tag"], element["word"]))
            size += len(element[0])
            is_stray = element.lastgroup is None
            if depth < 0 or is_stray or size > MAX_LINE:
                raise file.error(number, "expected brackets that match, with leaves such as (NN soup). Fix the tree.")
            elements.append(element["close"] or f" {element[0]}")
            if depth == 0:
                text = "".join(elements).strip()
                if len(leaves) > 1 and not re.search(r"\([^\s()]+ \(", text):
                    raise file.error(
                        first_line,
                        "the tree's phrases have no tags, so words cannot be told from tags. Use plain text.",
                    )
                yield _Tree(first_line, text, leaves)
                elements, leaves, size = [], [], 0
    if depth:
        raise file.error(first_line, "the tree is never closed. Check that the file is complete.")
