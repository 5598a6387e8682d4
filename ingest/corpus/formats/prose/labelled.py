"""Lines that start with their label: `1 a fine film`, `NUM:date When ...`, or fastText's `__label__x`."""

import re
from collections.abc import Iterator

from attnwh.ingest.corpus import ReadSettings, Record
from attnwh.ingest.corpus.formats.input_file import InputFile
from attnwh.ingest.corpus.formats.prose import lookalikes
from attnwh.support import note

TWO_LEVEL = re.compile(r"([A-Z]+):[a-z]+")
LABEL = re.compile(rf"[+-]?[0-9]{{1,2}}|{TWO_LEVEL.pattern}|__label__\S+")


def recognises(source: InputFile) -> bool:
    """Whether most lines start with a label. Labels repeat: numbers that never do are line numbers."""
    starts = [line.split()[0] for line in source.whole_lines]
    labels = [start for start in starts if LABEL.fullmatch(start)]
    if not starts or len(labels) < 0.8 * len(starts):  # a few lines without one are for `read` to report
        return False
    numbers = [label for label in labels if label[-1].isdigit() and "_" not in label]
    return (set(numbers) <= {"0", "1"} and len(source.start) > 1) or len(set(numbers)) <= len(numbers) / 2


def read(source: InputFile, settings: ReadSettings) -> Iterator[Record]:
    if not settings.input_format:
        lookalikes.check(source, (line.split(maxsplit=1)[-1] for line in source.start))
        note(f"{source.name}: taking each line's first word as its label (see --input-format).")
    for number, line in source.lines():
        if line.strip():
            label, *text = line.strip().split(maxsplit=1)
            if not settings.input_format and not LABEL.fullmatch(label):
                raise source.error(number, "unlike the others, this line starts with no label. Give --input-format.")
            if text and text[0].startswith("__label__"):
                raise source.error(number, "the line has several labels. Keep one.")
            meta = {"coarse": match[1]} if (match := TWO_LEVEL.fullmatch(label)) else {}
            yield Record("".join(text), source.at(number), label=label.removeprefix("__label__"), meta=meta)
