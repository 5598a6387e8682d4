"""What the question-answering readers share: a question and its context as two segments, with spans."""

import re
from typing import Any

from attnwh.ingest.corpus.records import ANSWER, FACT, OTHER_SENTENCE, QUESTION, Record, Span, joined
from attnwh.support import Range

NOT_IN_CONTEXT = "the answer is not in its context"
MISTAKES = (KeyError, TypeError, AttributeError, ValueError, RecursionError)  # that a malformed question causes


def record(
    origin: str, question: str, context: str, sentences: dict[Range, bool], answer: Range | None, meta: dict[str, Any]
) -> Record:
    """A question as a record. Ranges count into the context; each sentence says whether it supports the answer."""
    found = joined(origin, [question.strip(), context], " ")
    offset, found.meta = found.segments[1][0], meta
    named = [(FACT if supports else OTHER_SENTENCE, where) for where, supports in sentences.items()]
    found.spans = [Span(QUESTION, *found.segments[0])] + [
        Span(name, offset + start, offset + end)
        for name, (start, end) in named + ([(ANSWER, answer)] if answer else [])
    ]
    return found


def from_sentences(
    origin: str, question: str, sentences: list[tuple[str, bool]], answer: str, meta: dict[str, Any]
) -> Record:
    """A record whose answer is placed at its last whole-word occurrence in a supporting fact, or else anywhere."""
    kept = [(text.strip(), supports) for text, supports in sentences if text.strip()]
    context = joined(origin, [text for text, _ in kept], " ")
    ranges = {part: supports for part, (_, supports) in zip(context.parts, kept, strict=False)}
    places = [m.span() for m in re.finditer(rf"(?<!\w){re.escape(answer)}(?!\w)", context.text)] if answer else []
    in_facts = [p for p in places if any(supports and a <= p[0] < b for (a, b), supports in ranges.items())]
    return record(
        origin, question, context.text, ranges, next(reversed(in_facts or places), None), meta | {"answers": [answer]}
    )


def has_answer(found: Record) -> bool:
    return any(span.name == ANSWER for span in found.spans)
