"""A run's real words, a sequence at a time."""

from collections.abc import Iterator
from itertools import groupby

from attnwh.schema import Run, tables
from attnwh.support import AttnwhError, Row


def by_sequence(run: Run, *columns: str) -> Iterator[tuple[int, list[Row]]]:
    """Rows of `words` in order, with `word`, `idx` and these columns. A word without a token has no idx."""
    if run.level != "word":
        raise AttnwhError(f"Run {run.name!r} has --level token, and this needs words. Ingest it without that flag.")
    for shard in run.read(tables.WORDS, "seq", "word", "idx", *columns):
        for seq, words in groupby(shard.to_pylist(), lambda row: row["seq"]):
            yield seq, [word for word in words if word["word"] is not None]
