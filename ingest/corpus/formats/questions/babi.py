"""bAbI's stories. A question's context is the story so far, and its one-word answer is also its label."""

import re
from collections.abc import Iterator

from attnwh.ingest.corpus import ReadSettings, Record
from attnwh.ingest.corpus.formats.input_file import InputFile
from attnwh.ingest.corpus.formats.questions import qa

LINE = re.compile(r"([0-9]{1,6}) ([^\t]+)(?:\t([^\t]+)\t([0-9 ]{1,999}))?")


def recognises(source: InputFile) -> bool:
    matches = [LINE.fullmatch(line.strip()) for line in source.start[:200]]
    return bool(matches and matches[0] and matches[0][1] == "1" and any(match and match[3] for match in matches))


def read(source: InputFile, settings: ReadSettings) -> Iterator[Record]:
    story: dict[int, str] = {}
    stories = 0
    for number, line in source.lines():
        if not line.strip():
            continue
        if not (match := LINE.fullmatch(line.strip())):
            raise source.error(number, "expected `N statement`, or `N question<tab>answer<tab>facts`. Mend the line.")
        if match[1] == "1":
            story, stories = {}, stories + 1
        if match[3] is None:
            story[int(match[1])] = match[2]
            continue
        facts, answer = set(map(int, match[4].split())), match[3].strip()
        if not facts <= story.keys():
            raise source.error(number, "a supporting fact is not a statement of this story. Mend the line.")
        found = qa.from_sentences(
            source.at(number), match[2], [(text, n in facts) for n, text in story.items()], answer, {}
        )
        found.label, found.doc = answer, f"{source.document or 'story'} {stories}"
        yield found
