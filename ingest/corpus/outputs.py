"""What `--generate` needs of a corpus: the right outputs of `--gold-column`, and the copies of `--generations`."""

from collections.abc import Iterator
from dataclasses import replace

from more_itertools import spy

from attnwh.ingest.corpus.answers import column_value, list_in_cell, missing_column, refuse_unquoted_list
from attnwh.ingest.corpus.formats.tables.fields import SAMPLE_ROWS, SPREADSHEETS
from attnwh.ingest.corpus.formats.values import ClassLabel, as_text, field_key, parse_json_cell
from attnwh.ingest.corpus.records import Record
from attnwh.ingest.corpus.summary import CorpusSummary
from attnwh.support import AttnwhError

GENERATION = "generation"  # the key of `meta` that numbers a prompt's outputs


def check_gold(records: Iterator[Record], column: str | None, summary: CorpusSummary) -> Iterator[Record]:
    """Pass the records on, and refuse a --gold-column that they lack or that does not hold texts."""
    if not column:
        yield from records
        return
    sample, records = spy(records, SAMPLE_ROWS)
    if sample and not any(gold_answers(record, column) for record in sample):
        raise missing_column("gold", column, sample[0])
    summary.columns["gold"] = column
    for record in records:
        gold_answers(record, column)  # which refuses a malformed value before the model is loaded
        cell = column_value(record, column)
        if summary.current_format in SPREADSHEETS and isinstance(cell, str) and "," in cell:
            refuse_unquoted_list(list_in_cell(cell, record, column), record, column)
        yield record


def gold_answers(record: Record, column: str) -> list[str]:
    """List a record's acceptable outputs. The list is empty if it has none."""
    value = parse_json_cell(column_value(record, column))
    if isinstance(value, ClassLabel):
        raise AttnwhError(
            f"{column} holds class numbers. To grade against their names, give --label-column {column} "
            "--gold-column label."
        )
    if field_key(column) == "label" and record.label_name:
        value = [record.label_name, record.label]
    value = list_in_cell(value, record, column)
    items = value if isinstance(value, list) else [value]
    for item in items:
        if isinstance(item, list | dict):
            inner = next(iter(item), 0) if isinstance(item, dict) else 0
            raise AttnwhError(
                f"{record.origin}: {column} is neither a text nor a list of texts. "
                f"Give --gold-column one of its parts, such as {column}.{inner}."
            )
    return [text for text in map(as_text, items) if text]


def copies(record: Record, count: int) -> list[Record]:
    """Return a copy of a prompt for each of its outputs. A field of its own named `generation` gets another name."""
    meta = {f"given {name}" if field_key(name) == GENERATION else name: value for name, value in record.meta.items()}
    return [replace(record, meta=meta | {GENERATION: number}) for number in range(count)]
