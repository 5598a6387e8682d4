"""Read lines that start with their label: `1 a fine film`, `NUM:date When ...`, or fastText's `__label__x`."""

import re
from collections.abc import Iterator

from attnwh.ingest.corpus import ReadSettings, Record
from attnwh.ingest.corpus.formats.input_file import InputFile
from attnwh.ingest.corpus.formats.prose import lookalikes
from attnwh.support import note

TWO_LEVEL = re.compile(r"([A-Z]+):[a-z]+")  # TREC's coarse and fine labels
LABEL = re.compile(rf"[+-]?[0-9]{{1,2}}|{TWO_LEVEL.pattern}|__label__\S+")


def recognises(file: InputFile) -> bool:
    """Whether most lines start with a label. Numbers that do not repeat are line numbers, not labels."""
    first_words = [line.split()[0] for line in file.first_whole_lines]
    labels = [word for word in first_words if LABEL.fullmatch(word)]
    if not first_words or len(labels) < 0.8 * len(first_words):  # `read` reports the few lines without a label
        return False
    numbers = [label for label in labels if label[-1].isdigit() and "_" not in label]
    are_binary = set(numbers) <= {"0", "1"} and len(file.first_lines) > 1
    return are_binary or len(set(numbers)) <= len(numbers) / 2


def read(file: InputFile, settings: ReadSettings) -> Iterator[Record]:
    if not settings.input_format:
        lookalikes.check(file, (line.split(maxsplit=1)[-1] for line in file.first_lines))
        note(f"{file.name}: taking each line's first word as its label (see --input-format).")
    for number, line in file.lines():
        if not line.strip():
            continue
        label, *rest = line.strip().split(maxsplit=1)
        text = rest[0] if rest else ""
        if not settings.input_format and not LABEL.fullmatch(label):
            raise file.error(number, "unlike the others, this line starts with no label. Give --input-format.")
        if text.startswith("__label__"):
            raise file.error(number, "the line has several labels. Keep only one.")
        two_level = TWO_LEVEL.fullmatch(label)
        meta = {"coarse": two_level[1]} if two_level else {}
        yield Record(text, file.location(number), label=label.removeprefix("__label__"), meta=meta)
