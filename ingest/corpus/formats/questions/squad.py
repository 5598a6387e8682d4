"""Read SQuAD's JSON, or its questions as table rows. The supporting fact is the sentence that has the answer."""

import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import groupby
from typing import Any

from attnwh.ingest.corpus import ReadSettings, Record
from attnwh.ingest.corpus.annotators import unicode
from attnwh.ingest.corpus.formats.input_file import InputFile
from attnwh.ingest.corpus.formats.json_values import is_json, json_values
from attnwh.ingest.corpus.formats.questions import qa
from attnwh.ingest.corpus.formats.values import as_text, json_safe, parse_json_cell, pop_field
from attnwh.support import AttnwhError, Range

COLUMNS = {"question", "context", "answers"}  # the fields of a question as a table row


def recognises(file: InputFile) -> bool:
    start = "".join(file.first_lines)
    return is_json(file) and all(re.search(rf'(?<!\\)"{key}"\s*:\s*\[', start) for key in ("data", "paragraphs"))


def read(file: InputFile, settings: ReadSettings) -> Iterator[Record]:
    """Yield a record for each question. Each article is a document."""
    place = "the start of the file"
    try:
        for number, (line, article) in enumerate(json_values(file, under="data"), 1):
            if "paragraphs" not in article and article.keys() >= COLUMNS:
                yield from_row(file.location(line), json_safe(article), [])
                continue
            for paragraph_number, paragraph in enumerate(json_safe(article["paragraphs"]), 1):
                place = f"article {number}, paragraph {paragraph_number}"
                for item in paragraph["qas"]:
                    record = _question(f"{file.name}, {place}", paragraph["context"], item)
                    record.doc = as_text(json_safe(article.get("title"))) or f"article {number}"
                    yield record
    except qa.MALFORMED_ERRORS as error:
        raise file.error(
            None, f"at or after {place}, this is not SQuAD's layout ({error!r}). Expected data/paragraphs/qas/answers."
        ) from None


def is_answers_field(answers: Any) -> bool:
    """Whether a row's `answers` has SQuAD's form: it says where each answer starts, or it is empty."""
    return answers == [] or marks_answer(answers)


def marks_answer(answers: Any) -> bool:
    return "answer_start" in str(answers)


def from_row(origin: str, fields: dict[str, Any], columns: list[str]) -> Record:
    """Read a question as Hugging Face stores it. Rows with the same title, or else the same context, are a document."""
    item: dict[str, Any] = {name: pop_field(fields, name) for name in COLUMNS} | {"id": fields.get("id")}
    try:
        answers = parse_json_cell(item["answers"])
        if isinstance(answers, dict):  # {"text": [...], "answer_start": [...]}
            answers = [dict(zip(answers, values, strict=True)) for values in zip(*answers.values(), strict=True)]
        record = _question(origin, item["context"], item | {"answers": answers})
    except qa.MALFORMED_ERRORS as error:
        raise AttnwhError(
            f"{origin}: this is not a row of SQuAD ({error!r}). `answers` needs lists of `text` and `answer_start`."
        ) from None
    record.doc = as_text(pop_field(fields, "title")) or item["context"][:80]
    return record


def _question(origin: str, context: str, item: dict[str, Any]) -> Record:
    """Build a question's record. An unanswerable question, as in SQuAD 2.0, gets no `answer` span."""
    answers = [(int(answer["answer_start"]), answer["text"]) for answer in item["answers"]]
    answer = _first_valid_range(context, answers)
    sentences = {
        (start, end): answer is not None and start < answer[1] and answer[0] < end
        for start, end in _sentence_ranges(context)
    }
    meta = {"answers": [text for _, text in answers]}
    record = qa.from_ranges(origin, item["question"], context, sentences, answer, meta)
    record.source_id = as_text(item.get("id"))
    if answers and not answer:
        record.skip = f"{qa.NOT_IN_CONTEXT} at answer_start"
    return record


def _first_valid_range(context: str, answers: list[tuple[int, str]]) -> Range | None:
    """The range of the first answer whose text really is at its `answer_start`."""
    for start, text in answers:
        if start >= 0 and text.strip() and context.startswith(text, start):
            return start, start + len(text)
    return None


@lru_cache(maxsize=1)
def _sentence_ranges(context: str) -> list[Range]:
    sentences = (list(words) for _, words in groupby(unicode.words(context, []), lambda word: word.sentence))
    return [(words[0].start, words[-1].end) for words in sentences]
