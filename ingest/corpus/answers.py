"""`--answer-column` and `--foil-column`: what a language model should say after a text, and what it should not."""

from collections.abc import Iterator

from more_itertools import spy

from attnwh.ingest.corpus.formats.tables.fields import SAMPLE
from attnwh.ingest.corpus.formats.values import as_name
from attnwh.ingest.corpus.records import Record
from attnwh.ingest.corpus.settings import AnswerSettings
from attnwh.ingest.corpus.template import looked_up
from attnwh.ingest.corpus.understood import Understood
from attnwh.support import AttnwhError, note


def attached(records: Iterator[Record], settings: AnswerSettings, understood: Understood) -> Iterator[Record]:
    """The records with their answers and foils, which stay in `meta` too. One that lacks either is skipped."""
    named = {"answer": settings.answer_column, "foil": settings.foil_column}
    columns = {role: column for role, column in named.items() if column}
    sample, records = spy(records, SAMPLE if columns else 0)
    for role, column in columns.items():
        if sample and all(_value(record, column) is None for record in sample):
            fields = ", ".join(map(repr, sample[0].meta)) or "none"
            raise AttnwhError(f"No input has a value for {column!r}. Check --{role}-column. Other fields: {fields}.")
    understood.columns |= columns
    for record in records:
        for role, column in columns.items():
            if isinstance(value := _value(record, column), list | dict):
                raise AttnwhError(f"{record.origin}: {column} is not text. Give --{role}-column a part, as {column}.0.")
            if text := value if settings.no_space and isinstance(value, str) else as_name(value):
                setattr(record, role, text)
            else:
                record.skip = record.skip or f"it has no {role}"
        record.spaced = bool(record.answer) and not settings.no_space
        yield record


def warn_of_trimming(settings: AnswerSettings, understood: Understood) -> None:
    lost = understood.trimmed.get("\n") or (understood.trimmed.get(" ") if settings.no_space else None)
    if settings.answer_column and lost:
        note(
            f"Warning: {lost}: a table's cells lose the whitespace round them, which changes what is scored "
            "if it is the text's or the answer's. JSON Lines keeps it."
        )


def _value(record: Record, column: str) -> object:
    return looked_up({"label": record.label} | record.meta, column)
