"""Read HotpotQA's JSON. A yes-or-no question has no answer in its context, so it is skipped."""

import re
from collections.abc import Iterator
from typing import Any

from attnwh.ingest.corpus import ReadSettings, Record
from attnwh.ingest.corpus.formats.input_file import InputFile
from attnwh.ingest.corpus.formats.json_values import is_json, json_values
from attnwh.ingest.corpus.formats.questions import qa
from attnwh.ingest.corpus.formats.values import as_text, json_safe


def recognises(file: InputFile) -> bool:
    return is_json(file) and re.search(r'(?<!\\)"supporting_facts"\s*:', "".join(file.first_lines)) is not None


def read(file: InputFile, settings: ReadSettings) -> Iterator[Record]:
    for number, (_, value) in enumerate(json_values(file), 1):
        try:
            record = _question(f"{file.name}, question {number}", json_safe(value))
        except qa.MALFORMED_ERRORS as error:
            problem = f"question {number} is not HotpotQA's layout ({error!r}). Compare it with the published files."
            raise file.error(None, problem) from None
        yield record


def _question(origin: str, item: dict[str, Any]) -> Record:
    """Build a question's record. The fields that it does not use go to `meta`."""
    context = _titled_values(item.pop("context"), "sentences")
    facts = set(_titled_values(item.pop("supporting_facts"), "sent_id"))
    texts = {(title, n): text for title, paragraph in context for n, text in enumerate(paragraph)}
    question, answer = item.pop("question"), item.pop("answer")
    source_id = item.pop("_id", None) or item.pop("id", None)
    sentences = [(text, key in facts) for key, text in texts.items()]
    record = qa.from_sentences(origin, question, sentences, answer.strip(), item)
    record.source_id = as_text(source_id)
    if not facts <= texts.keys():
        record.skip = "a supporting fact is not in its context"
    elif answer in ("yes", "no") or not qa.has_answer(record):
        record.skip = qa.NOT_IN_CONTEXT
    return record


def _titled_values(field: Any, values_key: str) -> list[tuple[Any, Any]]:
    """Return a field as (title, value) pairs. The original files have pairs, and Hugging Face's has two lists."""
    pairs = zip(field["title"], field[values_key], strict=True) if isinstance(field, dict) else field
    return [(title, value) for title, value in pairs]
