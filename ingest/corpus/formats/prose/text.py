"""Plain text."""

from collections.abc import Iterator

from attnwh.ingest.corpus import ReadSettings, Record
from attnwh.ingest.corpus.formats.prose import lookalikes
from attnwh.ingest.corpus.formats.source import MAX_LINE, Source


def recognises(source: Source) -> bool:
    if "\0" in "".join(source.start):
        raise source.error(None, "this is not text, nor any format that attnwh reads. Check --corpus and --encoding.")
    return True


def read(source: Source, settings: ReadSettings) -> Iterator[Record]:
    """One record per line or paragraph. Sentences are cut from paragraphs later, and documents joined from them."""
    if not settings.input_format:
        lookalikes.check(source, source.start)
    lines: list[str] = []
    first = size = 0

    def record() -> Record:
        return Record("\n".join(lines), source.at(first), continues=settings.unit == "document")

    for number, line in source.lines():
        if line := line.strip():
            first, size = (first, size + len(line)) if lines else (number, len(line))
            lines.append(line)
            if size > MAX_LINE:
                raise source.error(first, f"the paragraph has over {MAX_LINE:,} characters. Use --unit line.")
        if lines and (not line or settings.unit in (None, "line")):
            yield record()
            lines = []
    if lines:
        yield record()
