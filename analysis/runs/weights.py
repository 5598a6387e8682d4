"""A run's stored weights as arrays: `matrices` looks up one sequence, and `cells` streams them all.

The lookup is a query, so it serves sparse runs and exported files too. The stream reads the weights alone, straight
out of the files, which is seven times faster than a query that brings their keys along.
"""

from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq

from attnwh.queries.needs import left_out
from attnwh.queries.needs.declared import ALL_ROWS, ALL_WEIGHTS
from attnwh.queries.session import Session
from attnwh.schema import Head, Run, tables
from attnwh.support import AttnwhError, Floats


def whole_heads(session: Session, run: str) -> list[Head]:
    """The run's heads in order, or an error if it lacks some of their weights."""
    left_out.require(session, run, [ALL_WEIGHTS, ALL_ROWS])
    rows = session.rows("SELECT layer, head FROM heads WHERE run = ? ORDER BY layer, head", [run])
    if not rows:
        raise AttnwhError(f"There is no run {run}. `attnwh ls` lists the runs.")
    return [(row["layer"], row["head"]) for row in rows]


def with_absorbed(weights: Floats, n: int, causal: bool) -> Floats:
    """[head, cell] with one more cell for each row: what a learned sink took, which makes the row a distribution."""
    starts = np.arange(n) * (np.arange(n) + 1) // 2 if causal else np.arange(n) * (weights.shape[1] // n)
    return np.concatenate([weights, np.maximum(0, 1 - np.add.reduceat(weights, starts, axis=1))], axis=1)


def absorbs(session: Session, run: Run) -> bool:
    """Whether the run's model has learned sinks."""
    return bool(session.rows("SELECT 1 FROM focus WHERE run = ? AND absorbed > 0 LIMIT 1", [run.name]))


def matrices(session: Session, run: str, seq: int, heads: list[Head], n: int, first: int = 0) -> Floats:
    """One sequence of n positions as [head, src, dst], with NaN where no weight is stored.

    Given the `first` row of a cross run, this is only the rectangle: the rows from there on, against those before.
    """
    layers, numbers = (list(column) for column in zip(*heads, strict=True))
    place = np.full((max(layers) + 1, max(numbers) + 1), -1)  # of each head among `heads`
    place[layers, numbers] = range(len(heads))
    found = np.full((len(heads), n - first, first or n), np.nan, np.float32)
    query = "SELECT layer, head, src, dst, weight FROM attention WHERE run = ? AND seq = ? AND layer IN ? AND head IN ?"
    for batch in session.stream(query, [run, seq, sorted(set(layers)), sorted(set(numbers))]).batches:
        layer, head, src, dst, weight = (column.to_numpy() for column in batch.columns)
        wanted = (at := place[layer, head]) >= 0
        found[at[wanted], src[wanted] - first, dst[wanted]] = weight[wanted]
    return found


def cells(run: Run, heads: list[Head], shards: list[Path] | None = None) -> Iterator[tuple[int, int, Floats]]:
    """Each sequence's seq, number of rows and weights as [head, cell], the stored cells row by row."""
    layers = sorted({layer for layer, _ in heads})
    for shard in shards or run.files(tables.SEQUENCES):
        paths = [run.file(tables.ATTENTION, shard, layer) for layer in layers]
        blocks = _blocks(paths, [sum(at == layer for at, _ in heads) for layer in layers])
        held = np.empty((len(heads), 0), np.float32)
        for seq, n, columns in _shapes(run, shard):
            size = n * (n + 1) // 2 if run.causal else n * columns
            while held.shape[1] < size:
                if (block := next(blocks, None)) is None:
                    raise AttnwhError(f"Run {run.name!r} has fewer weights than it should. Run `attnwh verify`.")
                held = np.concatenate([held, block], axis=1)
            yield seq, n, np.ascontiguousarray(held[:, :size])
            held = held[:, size:]


def _shapes(run: Run, shard: Path) -> Iterator[tuple[int, int, int]]:
    """Each sequence's seq, rows and columns."""
    lengths = pq.ParquetFile(shard).read(["seq", "length"]).to_pylist()
    if run.stack != "cross":
        return ((row["seq"], row["length"], row["length"]) for row in lengths)
    sights = pq.ParquetFile(run.file(tables.STORED_SIGHTS, shard)).read(["seq", "sources"]).to_pydict()
    rows = dict(zip(*sights.values(), strict=True))
    return ((row["seq"], rows[row["seq"]], row["length"] - rows[row["seq"]]) for row in lengths)


def square(weights: Floats, n: int) -> Floats:
    """Unpack [head, cell] to [head, src, dst], with 0 where a causal mask hides a cell."""
    if weights.shape[1] == n * n:
        return weights.reshape(-1, n, n)
    whole = np.zeros((len(weights), n, n), np.float32)
    whole[:, np.tri(n, dtype=bool)] = weights
    return whole


def _blocks(paths: list[Path], counts: list[int]) -> Iterator[Floats]:
    """A shard's [head, cell], a row group at a time. All heads have the same cells, so the keys need not be read."""
    with ExitStack() as stack:
        files = [stack.enter_context(pq.ParquetFile(path, pre_buffer=False)) for path in paths]
        groups = files[0].num_row_groups // counts[0]
        for group in range(groups):
            places = ((file, head * groups + group) for file, n in zip(files, counts, strict=True) for head in range(n))
            yield np.stack(
                [file.read_row_group(at, ["weight"], use_threads=False)[0].to_numpy() for file, at in places]
            )
