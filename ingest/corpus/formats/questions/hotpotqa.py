"""HotpotQA's JSON. A question answered by yes or no has no answer in its context, and is skipped."""

import re
from collections.abc import Iterator
from typing import Any

from attnwh.ingest.corpus import ReadSettings, Record
from attnwh.ingest.corpus.formats.input_file import InputFile
from attnwh.ingest.corpus.formats.json_values import is_json, json_values
from attnwh.ingest.corpus.formats.questions import qa
from attnwh.ingest.corpus.formats.values import as_text, json_safe


def recognises(source: InputFile) -> bool:
    return is_json(source) and re.search(r'(?<!\\)"supporting_facts"\s*:', "".join(source.start)) is not None


def read(source: InputFile, settings: ReadSettings) -> Iterator[Record]:
    for number, (_, value) in enumerate(json_values(source), 1):
        origin = f"{source.name}, question {number}"
        try:
            item = json_safe(value)
            context = _pairs(item.pop("context"), "sentences")
            facts = set(_pairs(item.pop("supporting_facts"), "sent_id"))
            sentences = {(title, n): text for title, texts in context for n, text in enumerate(texts)}
            question, answer = item.pop("question"), item.pop("answer")
            id = item.pop("_id", None) or item.pop("id", None)
            found = qa.from_sentences(
                origin, question, [(text, key in facts) for key, text in sentences.items()], answer.strip(), item
            )
        except qa.MISTAKES as error:
            problem = f"question {number} is not HotpotQA's ({error!r}). Check it against the published files."
            raise source.error(None, problem) from None
        found.source_id = as_text(id)
        if not facts <= sentences.keys():
            found.skip = "a supporting fact is not in its context"
        elif answer in ("yes", "no") or not qa.has_answer(found):
            found.skip = qa.NOT_IN_CONTEXT
        yield found


def _pairs(value: Any, second: str) -> list[tuple[Any, Any]]:
    """A field as (title, value) pairs. The original has them so; the Hugging Face data set has two parallel lists."""
    return [(a, b) for a, b in (zip(value["title"], value[second], strict=True) if isinstance(value, dict) else value)]
