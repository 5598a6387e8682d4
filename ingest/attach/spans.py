"""`attnwh annotate --spans`: attaching a file of spans to a finished run."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import pyarrow.parquet as pq

from attnwh.ingest.attach.widened import Widened, widened
from attnwh.ingest.corpus import ReadSettings, Record, Span, reading
from attnwh.ingest.corpus.formats import spans
from attnwh.ingest.corpus.formats.input_file import InputFile
from attnwh.ingest.corpus.formats.values import as_text, json_safe, pop_field
from attnwh.ingest.corpus.records import FIRST, SECOND
from attnwh.ingest.settings import AnnotateSettings
from attnwh.queries.session import Session
from attnwh.schema import Run
from attnwh.schema.damage import refuse
from attnwh.schema.dependencies import ATTACHED
from attnwh.schema.part import OF_INGEST
from attnwh.schema.result_store import storing
from attnwh.schema.result_store.outdated import Moved, follow_spans, outdated_results
from attnwh.schema.results import SPANS
from attnwh.support import AttnwhError, printable


@dataclass(frozen=True)
class Annotated:
    run: str
    spans: int
    names: list[str]
    of_skipped: int  # rows for inputs that the run skipped
    widened: Widened | None = None
    moved: Moved = field(default_factory=Moved)

    def __str__(self) -> str:
        left = f" {self.of_skipped:,} rows are for inputs that the run skipped." if self.of_skipped else ""
        done = (
            f"Run {self.run} has {self.spans:,} new spans, named {', '.join(self.names)}.{left} See `span_attention`."
        )
        return "\n".join(printable(str(line)) for line in (done, self.widened, *self.moved.lines) if line)


def attach_spans(session: Session, settings: AnnotateSettings) -> Annotated:
    """Store a file's spans with a run. They replace those of the same names from an earlier file."""
    run = session.folder.run(settings.run)
    found = list(_read(session, run, settings))
    rows = [span.row(seq) for seq, given in found for span in given or []]
    if not (names := {row["name"] for row in rows}):
        raise AttnwhError(f"{settings.spans} has no spans for the sequences of run {run.name!r}. Check --spans.")
    implied = {FIRST, SECOND} if all(each.names_segments for each in run.ingests) else set()
    if taken := (names - implied) & {row["name"] for row in stored_spans(run, OF_INGEST)}:
        raise AttnwhError(f"Spans named {min(taken)!r} came with the corpus and cannot be replaced. Use another name.")
    outdated = outdated_results(session.folder)
    with storing(session.folder, run, ATTACHED, settings) as part:
        kept = [row for row in stored_spans(run, ATTACHED) if row["name"] not in names]
        part.write_rows(SPANS, (row | {"attached": True} for row in sorted(kept + rows, key=lambda row: row["seq"])))
    moved = follow_spans(session.folder, outdated)
    of_skipped = sum(given is None for _, given in found)
    return Annotated(run.name, len(rows), sorted(names), of_skipped, widened(session, run, names), moved)


def stored_spans(run: Run, result: str) -> list[dict[str, Any]]:
    refuse(run.path, result)
    paths = (run.path / "results" / result / SPANS.name).glob("v*-*.parquet")
    return [row for path in sorted(paths) for row in pq.ParquetFile(path).read().to_pylist()]


def _read(session: Session, run: Run, settings: AnnotateSettings) -> Iterator[tuple[int, list[Span] | None]]:
    """Each row's seq and spans, or None for those of a skipped input."""
    query = """
        SELECT seq, source_id, text, segment_starts, segment_ends FROM sequences WHERE run = $1
        UNION ALL BY NAME SELECT seq, source_id FROM skipped WHERE run = $1"""
    inputs = {row["seq"]: row for row in session.rows(query, [run.name])}
    by_id = defaultdict(list)
    for seq, sequence in inputs.items():
        by_id[sequence["source_id"]].append(seq)
    for origin, row in reading.rows(InputFile.of_file(settings.spans, "--spans"), ReadSettings(text_column="name")):
        fields = json_safe(row)
        number, id = (
            spans.pop_integer(origin, fields, "seq"),
            as_text(pop_field(fields, "source_id") or pop_field(fields, "id")),
        )
        matches = [number] if number in inputs else by_id.get(id, []) if number is None and id else []
        if len(matches) != 1:
            raise AttnwhError(
                f"{origin}: this matches {len(matches)} of the run's sequences. Give one's `seq` or `id`."
            )
        sequence = inputs[matches[0]]
        if sequence["text"] is None:
            yield sequence["seq"], None
            continue
        parts = list(zip(sequence["segment_starts"], sequence["segment_ends"], strict=True))
        nested, record = pop_field(fields, "spans"), Record(sequence["text"], origin, segments=parts)
        yield sequence["seq"], spans.parse_all(origin, [fields] if nested is None else nested, record)
