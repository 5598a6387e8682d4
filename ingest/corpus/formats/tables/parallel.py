"""The `source ||| target` lines that word aligners read."""

from collections.abc import Iterator

from attnwh.ingest.corpus import ReadSettings
from attnwh.ingest.corpus.formats.input_file import InputFile

BETWEEN, SIDES = "|||", ("source", "target")


def recognises(source: InputFile) -> bool:
    """Whether most lines have the separator once. In a table, it would be two empty cells, or stand several times."""
    lines = source.whole_lines
    pairs = sum(line.count(BETWEEN) == 1 and (f" {BETWEEN} " in line or line.count("|") == 3) for line in lines)
    return source.suffix not in (".csv", ".tsv") and 2 * pairs > len(lines)


def rows(source: InputFile, settings: ReadSettings) -> Iterator[tuple[str, dict[str, str]]]:
    """A row for each line up to the last pair, empty ones too, so that a file of links stays in step."""
    last = 0
    for number, line in source.lines():
        if len(sides := line.split(BETWEEN)) == 2:
            yield from ((source.at(empty), dict.fromkeys(SIDES, "")) for empty in range(last + 1, number))
            last = number
            yield source.at(number), {name: side.strip() for name, side in zip(SIDES, sides, strict=True)}
        elif line.strip():
            raise source.error(number, f"expected {BETWEEN} once, and found it {len(sides) - 1} times. Mend the line.")
