"""SQuAD's JSON, or its questions as rows. The supporting fact is the sentence with the answer."""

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

COLUMNS = {"question", "context", "answers"}  # of a row


def recognises(source: InputFile) -> bool:
    start = "".join(source.start)
    return is_json(source) and all(re.search(rf'(?<!\\)"{key}"\s*:\s*\[', start) for key in ("data", "paragraphs"))


def read(source: InputFile, settings: ReadSettings) -> Iterator[Record]:
    """An article is a document."""
    where = "the top"
    try:
        for number, (line, article) in enumerate(json_values(source, under="data"), 1):
            if "paragraphs" not in article and article.keys() >= COLUMNS:
                yield from_row(source.at(line), json_safe(article), [])
                continue
            for count, paragraph in enumerate(json_safe(article["paragraphs"]), 1):
                where = f"article {number}, paragraph {count}"
                for item in paragraph["qas"]:
                    found = _question(f"{source.name}, {where}", paragraph["context"], item)
                    found.doc = as_text(json_safe(article.get("title"))) or f"article {number}"
                    yield found
    except qa.MISTAKES as error:
        raise source.error(
            None, f"after {where}, this is not SQuAD's layout ({error!r}). Expected data/paragraphs/qas/answers."
        ) from None


def has_starts(answers: Any) -> bool:
    """Whether a row's answers are SQuAD's, which say where they start, or none at all."""
    return answers == [] or "answer_start" in str(answers)


def from_row(origin: str, fields: dict[str, Any], columns: list[str]) -> Record:
    """A question as Hugging Face's data sets have it. Rows of one title, or else of one context, are a document."""
    item: dict[str, Any] = {name: pop_field(fields, name) for name in COLUMNS} | {"id": fields.get("id")}
    try:
        if isinstance(answers := parse_json_cell(item["answers"]), dict):
            answers = [dict(zip(answers, each, strict=True)) for each in zip(*answers.values(), strict=True)]
        found = _question(origin, item["context"], item | {"answers": answers})
    except qa.MISTAKES as error:
        raise AttnwhError(
            f"{origin}: this is not a row of SQuAD ({error!r}). `answers` needs lists of `text` and `answer_start`."
        ) from None
    found.doc = as_text(pop_field(fields, "title")) or item["context"][:80]
    return found


def _question(origin: str, context: str, item: dict[str, Any]) -> Record:
    """One without answers, as SQuAD 2.0 has them, gets no `answer` span."""
    given = [(int(answer["answer_start"]), answer["text"]) for answer in item["answers"]]
    right = ((at, at + len(text)) for at, text in given if at >= 0 and text.strip() and context.startswith(text, at))
    answer: Range | None = next(right, None)
    supports = {(a, b): answer is not None and a < answer[1] and answer[0] < b for a, b in _sentences(context)}
    found = qa.record(origin, item["question"], context, supports, answer, {"answers": [text for _, text in given]})
    found.source_id = as_text(item.get("id"))
    found.skip = f"{qa.NOT_IN_CONTEXT} at answer_start" if given and not answer else None
    return found


@lru_cache(maxsize=1)
def _sentences(context: str) -> list[Range]:
    groups = (list(words) for _, words in groupby(unicode.words(context, []), lambda word: word.sentence))
    return [(words[0].start, words[-1].end) for words in groups]
