"""Reads a run's words, without the special tokens, one sequence at a time."""

from collections.abc import Iterator
from itertools import groupby

from attnwh.schema import Run, tables
from attnwh.support import AttnwhError, Row


def by_sequence(run: Run, *columns: str) -> Iterator[tuple[int, list[Row]]]:
    """Yield each seq with its rows of `words`: `word`, `idx` and `columns`. A word that has no token has no idx."""
    if run.level != "word":
        raise AttnwhError(
            f"Run {run.name!r} has --level token, but this analysis needs words. Ingest it again without --level token."
        )
    for shard in run.read(tables.WORDS, "seq", "word", "idx", *columns):
        for seq, words in groupby(shard.to_pylist(), lambda row: row["seq"]):
            yield seq, [word for word in words if word["word"] is not None]
