"""SemEval-2010 task 8: a sentence with spans `e1` and `e2`, labelled with their relation."""

import re
from collections.abc import Iterator

from attnwh.ingest.corpus import ReadSettings, Record, Span
from attnwh.ingest.corpus.formats.input_file import InputFile

SENTENCE = re.compile(r'([0-9]+)\t"(.*)"')
TAGS = re.compile("(</?e[12]>)")


def recognises(source: InputFile) -> bool:
    return bool(source.start and SENTENCE.fullmatch(source.start[0].strip()) and "<e1>" in source.start[0])


def read(source: InputFile, settings: ReadSettings) -> Iterator[Record]:
    record = None
    for number, line in ((number, line.strip()) for number, line in source.lines() if line.strip()):
        if match := SENTENCE.fullmatch(line):
            yield from [record] if record else []
            pieces = TAGS.split(match[2])
            if pieces[1::2] != ["<e1>", "</e1>", "<e2>", "</e2>"]:
                raise source.error(number, "expected <e1>...</e1> and then <e2>...</e2>. Mend the line.")
            ends = [len("".join(pieces[:n:2])) for n in (2, 4, 6, 8)]
            spans = [Span("e1", ends[0], ends[1]), Span("e2", ends[2], ends[3])]
            record = Record("".join(pieces[::2]), source.at(number), source_id=match[1], spans=spans)
        elif record and line.startswith("Comment"):
            record.meta["comment"] = line.partition(":")[2].strip()
        elif record and record.label is None and " " not in line:
            record.label, record.meta["relation"] = line, line.partition("(")[0]
        else:
            raise source.error(number, "expected a numbered sentence, its relation, or a comment. Mend the line.")
    yield from [record] if record else []
