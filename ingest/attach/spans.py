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
from attnwh.schema.parquet.part import OF_INGEST
from attnwh.schema.result_store import storing
from attnwh.schema.result_store.outdated import Moved, follow_spans, outdated_results
from attnwh.schema.results import SPANS
from attnwh.support import AttnwhError, printable


@dataclass(frozen=True)
class Annotated:
    """What `annotate --spans` stored."""

    run: str
    spans: int
    names: list[str]
    of_skipped: int  # how many of the file's rows are for inputs that the run skipped
    widened: Widened | None = None
    moved: Moved = field(default_factory=Moved)

    def __str__(self) -> str:
        done = f"Run {self.run} has {self.spans:,} new spans, named {', '.join(self.names)}."
        if self.of_skipped:
            done += f" {self.of_skipped:,} rows are for inputs that the run skipped."
        done += " See `span_attention`."
        return "\n".join(printable(str(line)) for line in (done, self.widened, *self.moved.lines) if line)


def attach_spans(session: Session, settings: AnnotateSettings) -> Annotated:
    """Store a file's spans with a run. They replace any spans of the same names that were attached earlier."""
    run = session.folder.run(settings.run)
    found = list(_read_spans(session, run, settings))
    rows = [span.row(seq) for seq, given in found for span in given or []]
    names = {row["name"] for row in rows}
    if not names:
        raise AttnwhError(f"{settings.spans} has no spans for the sequences of run {run.name!r}. Check --spans.")
    # The spans that attnwh itself gave to the two texts of a pair may be replaced.
    replaceable = {FIRST, SECOND} if all(each.names_segments for each in run.ingests) else set()
    from_corpus = {row["name"] for row in stored_spans(run, OF_INGEST)} - replaceable
    taken = names & from_corpus
    if taken:
        raise AttnwhError(f"Spans named {min(taken)!r} came with the corpus and cannot be replaced. Use another name.")
    outdated = outdated_results(session.folder)
    with storing(session.folder, run, ATTACHED, settings) as part:
        kept = [row for row in stored_spans(run, ATTACHED) if row["name"] not in names]
        part.write_rows(SPANS, (row | {"attached": True} for row in sorted(kept + rows, key=lambda row: row["seq"])))
    moved = follow_spans(session.folder, outdated)
    of_skipped = sum(given is None for _, given in found)
    return Annotated(run.name, len(rows), sorted(names), of_skipped, widened(session, run, names), moved)


def stored_spans(run: Run, result: str) -> list[dict[str, Any]]:
    """Return the rows of `spans` in one of a run's results: ATTACHED, or OF_INGEST for those of the corpus."""
    refuse(run.path, result)
    paths = (run.path / "results" / result / SPANS.name).glob("v*-*.parquet")
    return [row for path in sorted(paths) for row in pq.ParquetFile(path).read().to_pylist()]


def _read_spans(session: Session, run: Run, settings: AnnotateSettings) -> Iterator[tuple[int, list[Span] | None]]:
    """Yield the seq and the spans of each row of the file. The spans are None if the run skipped that input."""
    query = """
        SELECT seq, source_id, text, segment_starts, segment_ends FROM sequences WHERE run = $1
        UNION ALL BY NAME SELECT seq, source_id FROM skipped WHERE run = $1"""
    inputs = {row["seq"]: row for row in session.rows(query, [run.name])}
    by_id = defaultdict(list)
    for seq, sequence in inputs.items():
        by_id[sequence["source_id"]].append(seq)
    for origin, row in reading.rows(InputFile.of_file(settings.spans, "--spans"), ReadSettings(text_column="name")):
        fields = json_safe(row)
        number = spans.pop_integer(origin, fields, "seq")
        source_id = as_text(pop_field(fields, "source_id") or pop_field(fields, "id"))
        if number is not None:
            matches = [number] if number in inputs else []
        else:
            matches = by_id.get(source_id, []) if source_id else []
        # An id names all the --generations of its input.
        matching_inputs = len({seq // run.generations for seq in matches})
        if matching_inputs != 1:
            raise AttnwhError(
                f"{origin}: this row matches {len(matches)} of the run's sequences. "
                "Give it a `seq` or an `id` that matches exactly one input."
            )
        nested = pop_field(fields, "spans")  # a row is either one span, or has a list of them
        for seq in sorted(matches):
            yield seq, _spans_of(inputs[seq], origin, [dict(fields)] if nested is None else nested)


def _spans_of(sequence: dict[str, Any], origin: str, given: Any) -> list[Span] | None:
    if sequence["text"] is None:
        return None
    segments = list(zip(sequence["segment_starts"], sequence["segment_ends"], strict=True))
    return spans.parse_all(origin, given, Record(sequence["text"], origin, segments=segments))
