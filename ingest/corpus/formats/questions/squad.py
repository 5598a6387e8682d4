"""SQuAD's JSON. The supporting fact is the sentence with the answer, and an article is a document."""

import re
from collections.abc import Iterator
from itertools import groupby
from typing import Any

from attnwh.ingest.corpus import Range, ReadSettings, Record
from attnwh.ingest.corpus.annotators import unicode
from attnwh.ingest.corpus.formats.json_values import json_values
from attnwh.ingest.corpus.formats.questions import qa
from attnwh.ingest.corpus.formats.source import Source
from attnwh.ingest.corpus.formats.tables import json
from attnwh.ingest.corpus.formats.values import as_name, plain


def recognises(source: Source) -> bool:
    start = "".join(source.start)
    return json.recognises(source) and all(
        re.search(rf'(?<!\\)"{key}"\s*:\s*\[', start) for key in ("data", "paragraphs")
    )


def read(source: Source, settings: ReadSettings) -> Iterator[Record]:
    where = "the top"
    try:
        articles = (article for _, whole in json_values(source) for article in whole["data"])
        for number, article in enumerate(articles, 1):
            for count, paragraph in enumerate(article["paragraphs"], 1):
                where = f"article {number}, paragraph {count}"
                for found in _questions(f"{source.name}, {where}", plain(paragraph)):
                    found.doc = as_name(plain(article.get("title"))) or f"article {number}"
                    yield found
    except (KeyError, TypeError, AttributeError, ValueError, RecursionError) as error:
        raise source.error(
            None, f"after {where}, this is not SQuAD's layout ({error!r}). Expected data/paragraphs/qas/answers."
        ) from None


def _questions(origin: str, paragraph: dict[str, Any]) -> Iterator[Record]:
    context = paragraph["context"]
    groups = (list(words) for _, words in groupby(unicode.words(context, []), lambda word: word.sentence))
    sentences = [(words[0].start, words[-1].end) for words in groups]
    for item in paragraph["qas"]:
        given = [(int(answer["answer_start"]), answer["text"]) for answer in item["answers"]]
        right = (
            (at, at + len(text)) for at, text in given if at >= 0 and text.strip() and context.startswith(text, at)
        )
        answer: Range | None = next(right, None)
        supports = {(a, b): answer is not None and a < answer[1] and answer[0] < b for a, b in sentences}
        found = qa.record(origin, item["question"], context, supports, answer, {"answers": [text for _, text in given]})
        found.source_id = as_name(item.get("id"))
        found.skip = (
            None if answer else f"{qa.NOT_IN_CONTEXT} at answer_start" if given else "the question has no answer"
        )
        yield found
