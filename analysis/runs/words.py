"""A run's real words, a sequence at a time."""

from collections.abc import Iterator
from itertools import groupby
from typing import Any

import pyarrow.parquet as pq

from attnwh.schema import tables
from attnwh.schema.folder import Run
from attnwh.support.errors import AttnwhError

Row = dict[str, Any]


def by_sequence(run: Run, *columns: str) -> Iterator[tuple[int, list[Row]]]:
    """Rows of `words` in order, with `word`, `idx` and these columns. A word without a token has no idx."""
    if run.level != "word":
        raise AttnwhError(f"Run {run.name!r} has --level token, and this needs words. Ingest it without that flag.")
    for path in run.files(tables.WORDS):
        rows = pq.ParquetFile(path).read(["seq", "word", "idx", *columns]).to_pylist()
        for seq, words in groupby(rows, lambda row: row["seq"]):
            yield seq, [word for word in words if word["word"] is not None]
