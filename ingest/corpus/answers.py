"""`--answer-column` and `--foil-column`: what a language model should say after a text, and what it should not."""

import re
from collections.abc import Iterator

from more_itertools import spy

from attnwh.ingest.corpus.formats.paths import looked_up
from attnwh.ingest.corpus.formats.tables.fields import SAMPLE
from attnwh.ingest.corpus.formats.values import as_text, field_key
from attnwh.ingest.corpus.records import Record
from attnwh.ingest.corpus.settings import AnswerSettings
from attnwh.ingest.corpus.summary import CorpusSummary
from attnwh.support import AttnwhError, note

IDS = re.compile(r"[0-9]{1,9}( +[0-9]{1,9})*")
NAMED_AS_IDS = re.compile(r"(?i)(^|[\W_])(ids?|idxs?|index|indices|toks?|tokens?)($|[\W_])")


def attached(records: Iterator[Record], settings: AnswerSettings, summary: CorpusSummary) -> Iterator[Record]:
    """The records with their answers and foils, which stay in `meta` too. One that lacks either is skipped."""
    named = {"answer": settings.answer_column, "foil": settings.foil_column}
    columns = {role: column for role, column in named.items() if column}
    sample, records = spy(records, SAMPLE if columns else 0)
    for role, column in columns.items():
        if sample and all(_value(record, column) is None for record in sample):
            fields = ", ".join(map(repr, sample[0].meta)) or "none"
            raise AttnwhError(f"No input has a value for {column!r}. Check --{role}-column. Other fields: {fields}.")
    summary.columns |= columns
    if settings.answer_column and not settings.answer_ids:
        _warn_of_ids(settings.answer_column, sample)
    for record in records:
        for role, column in columns.items():
            value = _value(record, column)
            if settings.answer_ids and isinstance(value, list):
                value = " ".join(map(str, value))
            if isinstance(value, list | dict):
                raise AttnwhError(f"{record.origin}: {column} is not text. Give --{role}-column a part, as {column}.0.")
            if text := value if settings.no_space and isinstance(value, str) else as_text(value):
                if settings.answer_ids and not IDS.fullmatch(text.strip()):
                    raise AttnwhError(
                        f"{record.origin}: {column} is {text!r}, and no token id. Leave out --answer-ids."
                    )
                setattr(record, role, text)
            else:
                record.skip = record.skip or f"it has no {role}"
        record.spaced = bool(record.answer) and not (settings.no_space or settings.answer_ids)
        record.answers_are_ids = settings.answer_ids
        yield record


def _warn_of_ids(column: str, sample: list[Record]) -> None:
    """Whole numbers may be the answers to sums. They are suspect if they are large, or their column is named so."""
    texts = [text for record in sample if (text := as_text(_value(record, column)))]
    if texts and all(map(IDS.fullmatch, texts)) and (NAMED_AS_IDS.search(column) or max(map(len, texts)) > 3):
        note(
            f"Warning: the answers in {column} are numbers, such as {texts[0]}, and their digits are scored as text. "
            "If they are token ids, give --answer-ids."
        )


def refuse_trimmed(settings: AnswerSettings, text_fields: list[str], summary: CorpusSummary) -> None:
    """With --no-space every space counts, and one round a cell without quotes may be meant or may be padding."""
    scored = [
        *text_fields,
        *summary.columns.get("text", "").split(" + "),
        settings.answer_column,
        settings.foil_column,
    ]
    for column in filter(None, scored if settings.no_space and settings.answer_column else []):
        if origin := summary.trimmed.get(field_key(column)):
            raise AttnwhError(
                f"{origin}: {column} starts or ends with a space, and has no quotes round it. With --no-space that "
                "space would change what is scored. Put quotes round the cells if it is meant, and else remove it."
            )


def _value(record: Record, column: str) -> object:
    return looked_up({"label": record.label} | record.meta, column)
