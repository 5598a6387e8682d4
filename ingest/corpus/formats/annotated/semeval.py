"""Read SemEval-2010 task 8. Each sentence has the spans `e1` and `e2`, and its label is their relation."""

import re
from collections.abc import Iterator
from itertools import accumulate

from attnwh.ingest.corpus import ReadSettings, Record, Span
from attnwh.ingest.corpus.formats.input_file import InputFile

SENTENCE = re.compile(r'(?P<id>[0-9]+)\t"(?P<text>.*)"')
TAGS = re.compile("(</?e[12]>)")


def recognises(file: InputFile) -> bool:
    first_line = file.first_lines[0].strip() if file.first_lines else ""
    return SENTENCE.fullmatch(first_line) is not None and "<e1>" in first_line


def read(file: InputFile, settings: ReadSettings) -> Iterator[Record]:
    record = None
    for number, line in file.lines():
        line = line.strip()
        if not line:
            continue
        sentence = SENTENCE.fullmatch(line)
        if sentence:
            if record:
                yield record
            record = _parse_sentence(file, number, sentence["id"], sentence["text"])
        elif record and line.startswith("Comment"):
            record.meta["comment"] = line.partition(":")[2].strip()
        elif record and record.label is None and " " not in line:
            record.label = line
            record.meta["relation"] = line.partition("(")[0]
        else:
            raise file.error(number, "expected a numbered sentence, its relation, or a comment. Fix the line.")
    if record:
        yield record


def _parse_sentence(file: InputFile, number: int, source_id: str, tagged: str) -> Record:
    texts_and_tags = TAGS.split(tagged)
    texts, tags = texts_and_tags[::2], texts_and_tags[1::2]
    if tags != ["<e1>", "</e1>", "<e2>", "</e2>"]:
        raise file.error(number, "expected <e1>...</e1> and then <e2>...</e2>. Fix the line.")
    e1_start, e1_end, e2_start, e2_end, _ = accumulate(map(len, texts))
    spans = [Span("e1", e1_start, e1_end), Span("e2", e2_start, e2_end)]
    return Record("".join(texts), file.location(number), source_id=source_id, spans=spans)
