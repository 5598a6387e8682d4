"""Plain text."""

import re
from collections.abc import Iterator
from itertools import pairwise

from attnwh.ingest.corpus import ReadSettings, Record
from attnwh.ingest.corpus.formats import media
from attnwh.ingest.corpus.formats.input_file import MAX_LINE, InputFile
from attnwh.ingest.corpus.formats.prose import lookalikes
from attnwh.support import note

NUMBERED = re.compile(r"^\s*([0-9]{1,9})[.):]?(?:\s+|$)")
FEWEST_NUMBERED = 3  # lines
YEARS = range(1002, 2101)  # a file that starts at line 1000 or 1001 is more likely a part of a longer one
ARITHMETIC = (*"0123456789+-*/=<>×÷", "x ", "plus ", "minus ", "times ")


def recognises(source: InputFile) -> bool:
    if "\0" in "".join(source.start):
        if media.is_file_name(source.path.name):
            raise source.error(None, f"this is not text, and {media.UNSUPPORTED}. Give --corpus a file of text.")
        raise source.error(None, "this is not text, nor any format that attnwh reads. Check --corpus and --encoding.")
    return True


def read(source: InputFile, settings: ReadSettings) -> Iterator[Record]:
    """One record per line or paragraph. Sentences are cut from paragraphs later, and documents joined from them."""
    numbered = not settings.input_format and _is_numbered(source)
    if not settings.input_format:
        texts = (NUMBERED.sub("", line) for line in source.start) if numbered else source.start
        lookalikes.check(source, filter(str.strip, texts))
    if numbered:
        note(f"{source.name}: taking the number at each line's start as its id. --input-format text keeps it as text.")
    lines: list[str] = []
    ids: list[str] = []
    first = size = 0

    def record() -> Record:
        continues = settings.unit == "document"
        return Record("\n".join(lines), source.at(first), source_id="+".join(ids) or None, continues=continues)

    for number, line in source.lines():
        if numbered and line.strip():
            if not (match := NUMBERED.match(line)):
                raise source.error(number, "unlike the others, this line has no number. Give --input-format text.")
            ids.append(match[1])
            line = line[match.end() :]
            if not (line.strip() or lines):
                first = number
        if line := line.strip():
            first, size = (first, size + len(line)) if lines else (number, len(line))
            lines.append(line)
            if size > MAX_LINE:
                raise source.error(first, f"the paragraph has over {MAX_LINE:,} characters. Use --unit line.")
        if (lines or ids) and (not line or settings.unit in (None, "line")):
            yield record()
            lines, ids = [], []
    if lines:
        yield record()


def _is_numbered(source: InputFile) -> bool:
    """Whether the lines start with consecutive numbers that are no part of their text, as years or sums would be."""
    lines = source.start if len(source.start) <= FEWEST_NUMBERED else source.whole_lines
    matches = [match for match in map(NUMBERED.match, lines) if match]
    if len(matches) < max(len(lines), FEWEST_NUMBERED):
        return False
    numbers = [int(match[1]) for match in matches]
    if any(b != a + 1 for a, b in pairwise(numbers)) or numbers[0] in YEARS:
        return False
    rests = [match.string[match.end() :].strip() for match in matches]
    if len(set(rests)) == 1:  # the numbers are all that the lines say
        return False
    is_set_apart = not matches[0][0].strip(" ").isdecimal()  # by a stop or a tab
    return is_set_apart or (numbers[0] <= 1 and not all(rest.startswith(ARITHMETIC) for rest in rests))
