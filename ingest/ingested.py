"""What an ingest reports when it ends."""

from dataclasses import dataclass
from pathlib import Path

import pyarrow.compute as pc
import pyarrow.parquet as pq
from rich.filesize import decimal

from attnwh.schema import tables
from attnwh.schema.folder import Folder, Run
from attnwh.support import counted_as, files, printable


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
    dropped: tuple[str, ...] = ()  # and the results that covered only the old ones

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
        if self.skipped:
            lines.append(f"{self.skipped:,} skipped (the table `skipped` says why). The first: {self.first_reason}")
        if self.truncated:
            lines.append(f"{self.truncated:,} truncated (see `sequences.truncated`).")
        if self.unseen_words:
            lines.append(f"{self.unseen_words:,} words of the chats have no idx, as when the template drops them.")
        return "\n".join(map(printable, [*lines, f"Try: {self.next_query}"]))


def summary(folder: Folder, run: Run, seconds: float, written: bool) -> Ingested:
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
        next_query=f'attnwh sql{folder.db_flag} "{query}"',
        unseen_words=_unseen(run),
    )


def _unseen(run: Run) -> int:
    unseen = pc.field("idx").is_null() & pc.field("role").is_valid()
    return sum(len(shard.filter(unseen)) for shard in run.read(tables.WORDS, "idx", "role"))


def first_reason(skipped: list[Path]) -> str | None:
    return str(pq.ParquetFile(skipped[0]).read(["reason"])[0][0]) if skipped else None
