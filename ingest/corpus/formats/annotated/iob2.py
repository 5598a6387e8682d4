"""Named entities as a word and an IOB2 tag per line, as in Universal NER. Each becomes a span named `entity`."""

import re
from collections.abc import Iterator

from attnwh.ingest.corpus import ReadSettings, Record, Span
from attnwh.ingest.corpus.formats.annotated import conllu
from attnwh.ingest.corpus.formats.source import Source

ROW = re.compile(r"([0-9]+)\t([^\t]+)\t(O|[BI]-[^\t]+)(\t[^\t]*){0,3}")


def recognises(source: Source) -> bool:
    rows = [line for line in source.start[:50] if not line.startswith("#")]
    return len(rows) > 2 and rows[0].startswith("1\t") and all(ROW.fullmatch(row.strip()) for row in rows[:3])


def read(source: Source, settings: ReadSettings) -> Iterator[Record]:
    for record in conllu.records(source, _as_conllu(source), settings):
        inside = None
        for word in record.words or []:
            mark, _, label = (word.misc or "").partition("-")
            if mark == "I" and label == inside:
                record.spans[-1].end = word.end
            elif label:
                record.spans.append(Span("entity", word.start, word.end, label))
            inside = label
        yield record


def _as_conllu(source: Source) -> Iterator[tuple[int, str]]:
    for number, line in source.lines():
        if not line.strip() or line.startswith("#"):
            yield number, line
        elif match := ROW.fullmatch(line.strip()):
            yield number, "\t".join([match[1], match[2], *"_______", match[3]])
        else:
            raise source.error(number, "expected a number, a word and O, B-TYPE or I-TYPE, with tabs. Mend the line.")
