"""Read bAbI's stories. A question's context is the story so far, and its one-word answer is also its label."""

import re
from collections.abc import Iterator

from attnwh.ingest.corpus import ReadSettings, Record
from attnwh.ingest.corpus.formats.input_file import InputFile
from attnwh.ingest.corpus.formats.questions import qa

LINE = re.compile(r"(?P<id>[0-9]{1,6}) (?P<text>[^\t]+)(?:\t(?P<answer>[^\t]+)\t(?P<facts>[0-9 ]{1,999}))?")


def recognises(file: InputFile) -> bool:
    """Whether the file starts with statement 1, and soon has a question."""
    matches = [LINE.fullmatch(line.strip()) for line in file.first_lines[:200]]
    starts_story = bool(matches and matches[0] and matches[0]["id"] == "1")
    return starts_story and any(match and match["answer"] for match in matches)


def read(file: InputFile, settings: ReadSettings) -> Iterator[Record]:
    statements: dict[int, str] = {}
    story_number = 0
    for number, line in file.lines():
        if not line.strip():
            continue
        match = LINE.fullmatch(line.strip())
        if not match:
            raise file.error(number, "expected `N statement`, or `N question<tab>answer<tab>facts`. Fix the line.")
        if match["id"] == "1":
            statements = {}
            story_number += 1
        if match["answer"] is None:
            statements[int(match["id"])] = match["text"]
            continue
        facts, answer = set(map(int, match["facts"].split())), match["answer"].strip()
        if not facts <= statements.keys():
            raise file.error(number, "a supporting fact is not a statement of this story. Fix the line.")
        sentences = [(text, n in facts) for n, text in statements.items()]
        record = qa.from_sentences(file.location(number), match["text"], sentences, answer, {})
        record.label, record.doc = answer, f"{file.document or 'story'} {story_number}"
        yield record
