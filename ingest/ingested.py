"""What an ingest reports when it ends."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import pyarrow.compute as pc
import pyarrow.parquet as pq
from rich.filesize import decimal

from attnwh.ingest.attach.widened import widened
from attnwh.ingest.corpus.records import PREDICTED_ANSWER
from attnwh.ingest.job import Job
from attnwh.queries.session import Session
from attnwh.schema import dependencies, tables
from attnwh.schema.folder import Run
from attnwh.support import counted_as, files, printable

MANY = 0.05  # the share of the inputs that, if they are too long, makes the summary name the remedy


@dataclass(frozen=True)
class Ingested:
    """What an ingest left in the warehouse."""

    run: str
    sequences: int
    skipped: int
    truncated: int
    first_reason: str | None  # why the first skipped input was
    bytes: int
    seconds: float
    written: bool  # False if the run was there already
    next_query: str
    unseen_words: int = 0  # of chats
    dry_run: bool = False  # if so, the figures are estimates
    added: int | None = None  # with --append, how many of the sequences are new
    dropped: tuple[str, ...] = ()  # the kept views, if they stood for the old ones alone and were not made again
    partial: tuple[str, ...] = ()  # the results that stay, and cover only the old ones
    too_long: int = 0  # how many of the skipped inputs --too-long truncate would have kept
    start_token: str | None = None  # what was put before each plain text, where the tokenizer puts nothing
    notes: tuple[str, ...] = ()

    def __str__(self) -> str:
        if self.dry_run:
            size = f"up to {self.sequences:,} sequences, about {decimal(self.bytes)} on disk"
            return f"Run {self.run} would {'have' if self.added is None else 'gain'} {size}. Nothing was written."
        done = f"was written in {self.seconds:.1f} s" if self.written else "is already there"
        if self.added is not None:
            done = (
                f"gained {counted_as(self.added, 'sequence')} in {self.seconds:.1f} s"
                if self.added
                else "has these already"
            )
        lines = [f"Run {self.run} {done}: {self.sequences:,} sequences, {decimal(self.bytes)} on disk."]
        if self.dropped:
            lines.append(f"Dropped, as they no longer cover the run: {', '.join(self.dropped)}. Compute them again.")
        if self.partial:
            lines.append(
                f"These results are kept, and cover only the earlier sequences: {', '.join(self.partial)}. "
                "Repeat their commands to cover all."
            )
        if self.skipped:
            lines.append(f"{self.skipped:,} skipped (the table `skipped` says why). The first: {self.first_reason}")
        if self.too_long >= MANY * (self.sequences + self.skipped):
            lines.append(
                f"{self.too_long:,} of the inputs are too long. --too-long truncate keeps their start or, of a "
                "question's context, the part round its supporting facts, which makes the question easier."
            )
        if self.truncated:
            lines.append(f"{self.truncated:,} truncated (see `sequences.truncated`).")
        if self.unseen_words:
            lines.append(f"{self.unseen_words:,} words of the chats have no idx, as when the template drops them.")
        if self.start_token:
            lines.append(
                f"Plain text starts with {self.start_token}, which the tokenizer does not add. --no-bos leaves it out."
            )
        return "\n".join(map(printable, [*lines, *self.notes, f"Try: {self.next_query}"]))


def summary(job: Job, run: Run, seconds: float, written: bool) -> Ingested:
    query = (
        f"SELECT layer, head, attention FROM relative_position WHERE run = '{run.name}' AND delta = -1 "
        "ORDER BY attention DESC LIMIT 5"
    )
    if run.stack == "cross":
        query = (
            f"SELECT layer, head, entropy, entropy_uniform FROM head_stats WHERE run = '{run.name}' ORDER BY 3 LIMIT 5"
        )
    return Ingested(
        run=run.name,
        sequences=run.sequences,
        skipped=run.skipped,
        truncated=sum(sum(shard[0].to_pylist()) for shard in run.read(tables.SEQUENCES, "truncated")),
        first_reason=first_reason(run.files(tables.SKIPPED)),
        bytes=files.size(run.path),
        seconds=seconds,
        written=written,
        next_query=f'attnwh sql{job.folder.db_flag} "{query}"',
        partial=_partial(job, run) if job.stages.append else (),
        unseen_words=_unseen(run),
        too_long=_too_long(run),
        start_token=_start_token(job, run),
        notes=tuple(_notes(job, run)),
    )


def _partial(job: Job, run: Run) -> tuple[str, ...]:
    """The results, of this run or of another, that rest on this run as it was before an append."""
    found = dependencies.before_append(job.folder.path)
    return tuple(sorted({f"{result.label} (seq 0 to {n - 1})" for result, grown, n in found if grown == run.path}))


def _start_token(job: Job, run: Run) -> str | None:
    """The token that was put before plain text and is not the tokenizer's, if there is one."""
    start = job.model.added_start
    if not start or job.stages.no_bos or not job.corpus.has_plain_text:
        return None
    firsts = (pc.list_element(shard[0], 0) for shard in run.read(tables.SEQUENCES, "token_ids"))
    return start.form if any(start.id in each.to_pylist() for each in firsts) else None


def _notes(job: Job, run: Run) -> Iterator[str]:
    """What else the summary should say of a run."""
    if job.model.which_code:
        yield job.model.which_code
    if _too_long(run) or job.stages.too_long == "truncate":
        yield from filter(None, [job.model.why_limited(job.token_limit).strip()])
    if names := [*job.corpus.summary.own_spans, *[PREDICTED_ANSWER] * (job.model.task == "qa")]:
        with closing(Session(job.folder)) as session:
            if found := widened(session, run, names):
                yield str(found)


def _too_long(run: Run) -> int:
    reasons = (reason for shard in run.read(tables.SKIPPED, "reason") for reason in shard[0].to_pylist())
    return 0 if run.settings.get("too_long") == "truncate" else sum("see --too-long" in each for each in reasons)


def _unseen(run: Run) -> int:
    unseen = pc.field("idx").is_null() & pc.field("role").is_valid()
    return sum(len(shard.filter(unseen)) for shard in run.read(tables.WORDS, "idx", "role"))


def first_reason(skipped: list[Path]) -> str | None:
    return str(pq.ParquetFile(skipped[0]).read(["reason"])[0][0]) if skipped else None
