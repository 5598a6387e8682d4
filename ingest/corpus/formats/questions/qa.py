"""Build the record of a question: the question and its context are two segments, and spans mark the evidence."""

import re
from typing import Any

from attnwh.ingest.corpus.records import ANSWER, FACT, OTHER_SENTENCE, QUESTION, Record, Span, from_segments
from attnwh.support import Range

NOT_IN_CONTEXT = "the answer is not in its context"
MALFORMED_ERRORS = (KeyError, TypeError, AttributeError, ValueError, RecursionError)  # raised by a wrong JSON layout


def from_ranges(
    origin: str, question: str, context: str, sentences: dict[Range, bool], answer: Range | None, meta: dict[str, Any]
) -> Record:
    """Build a record from character ranges of the context. `sentences` says whether each is a supporting fact."""
    record = from_segments(origin, [question.strip(), context], " ")
    record.meta = meta
    record.spans = [Span(QUESTION, *record.segments[0])]
    offset = record.segments[1][0]
    for (start, end), is_fact in sentences.items():
        record.spans.append(Span(FACT if is_fact else OTHER_SENTENCE, offset + start, offset + end))
    if answer:
        record.spans.append(Span(ANSWER, offset + answer[0], offset + answer[1]))
    return record


def from_sentences(
    origin: str, question: str, sentences: list[tuple[str, bool]], answer: str, meta: dict[str, Any]
) -> Record:
    """Build a record from the context's sentences, each with whether it is a supporting fact.

    The answer's span is its last whole-word occurrence in a supporting fact or, failing that, in the context.
    """
    non_blank = [(text.strip(), is_fact) for text, is_fact in sentences if text.strip()]
    context = from_segments(origin, [text for text, _ in non_blank], " ")
    ranges = {segment: is_fact for segment, (_, is_fact) in zip(context.parts, non_blank, strict=False)}
    facts = [segment for segment, is_fact in ranges.items() if is_fact]
    whole_word = rf"(?<!\w){re.escape(answer)}(?!\w)"
    occurrences = [match.span() for match in re.finditer(whole_word, context.text)] if answer else []
    in_facts = [found for found in occurrences if any(start <= found[0] < end for start, end in facts)]
    candidates = in_facts or occurrences
    answer_range = candidates[-1] if candidates else None
    return from_ranges(origin, question, context.text, ranges, answer_range, meta | {"answers": [answer]})


def has_answer(record: Record) -> bool:
    return any(span.name == ANSWER for span in record.spans)
