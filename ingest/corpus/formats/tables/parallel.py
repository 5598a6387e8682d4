"""Read the `source ||| target` lines that word aligners use."""

from collections.abc import Iterator

from attnwh.ingest.corpus import ReadSettings
from attnwh.ingest.corpus.formats.input_file import InputFile

SEPARATOR = "|||"
SOURCE, TARGET = "source", "target"  # the names of a row's two fields


def recognises(file: InputFile) -> bool:
    """Whether most lines are pairs."""
    lines = file.first_whole_lines
    return file.suffix not in (".csv", ".tsv") and 2 * sum(map(_is_pair, lines)) > len(lines)


def _is_pair(line: str) -> bool:
    """In a table separated by `|`, two empty cells also give `|||`. Such a line has more bars, and no spaces there."""
    return line.count(SEPARATOR) == 1 and (f" {SEPARATOR} " in line or line.count("|") == 3)


def rows(file: InputFile, settings: ReadSettings) -> Iterator[tuple[str, dict[str, str]]]:
    """Yield a row for each line up to the last pair. Blank lines count, so that a file of links stays aligned."""
    last_pair = 0
    for number, line in file.lines():
        sides = line.split(SEPARATOR)
        if len(sides) == 2:
            for blank in range(last_pair + 1, number):
                yield file.location(blank), {SOURCE: "", TARGET: ""}
            last_pair = number
            yield file.location(number), {SOURCE: sides[0].strip(), TARGET: sides[1].strip()}
        elif line.strip():
            raise file.error(number, f"expected {SEPARATOR} once, and found it {len(sides) - 1} times. Fix the line.")
