"""Reads a run's stored weights as arrays: `matrices` looks up one sequence, and `cells` streams all of them.

The lookup is a query, so it also works for sparse runs and exported files. The stream reads only the weight column,
straight from the files, which is seven times faster than a query that also returns the keys.
"""

from collections import defaultdict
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

BLOCK_CELLS = 1 << 26  # the most weights that are read at once, unless one sequence has more


def whole_heads(session: Session, run: str) -> list[Head]:
    """The run's heads in order. Raises an error unless the run stores all of their weights."""
    left_out.require(session, run, [ALL_WEIGHTS, ALL_ROWS])
    rows = session.rows("SELECT layer, head FROM heads WHERE run = ? ORDER BY layer, head", [run])
    if not rows:
        raise AttnwhError(f"There is no run {run}. `attnwh ls` lists the runs.")
    return [(row["layer"], row["head"]) for row in rows]


def with_sink_cells(weights: Floats, n: int, causal: bool) -> Floats:
    """Append to [head, cell] one cell for each of the n rows, with the weight on a learned sink. Rows then sum to 1."""
    starts = np.arange(n) * (np.arange(n) + 1) // 2 if causal else np.arange(n) * (weights.shape[1] // n)
    return np.concatenate([weights, np.maximum(0, 1 - np.add.reduceat(weights, starts, axis=1))], axis=1)


def has_sinks(session: Session, run: Run) -> bool:
    """Whether the run's model has learned sinks."""
    return bool(session.rows("SELECT 1 FROM focus WHERE run = ? AND absorbed > 0 LIMIT 1", [run.name]))


def matrices(
    session: Session, run: str, seq: int, heads: list[Head], columns: int, rows: list[int] | None = None
) -> Floats:
    """One sequence as [head, src, dst], with NaN where no weight is stored.

    The matrices are square, unless `rows` lists the positions whose rows the run keeps. They then have only those.
    """
    kept = np.arange(columns) if rows is None else np.array(rows)
    layers, numbers = (list(column) for column in zip(*heads, strict=True))
    place = np.full((max(layers) + 1, max(numbers) + 1), -1)  # each head's index in `heads`, by layer and head
    place[layers, numbers] = range(len(heads))
    found = np.full((len(heads), len(kept), columns), np.nan, np.float32)
    query = "SELECT layer, head, src, dst, weight FROM attention WHERE run = ? AND seq = ? AND layer IN ? AND head IN ?"
    for batch in session.stream(query, [run, seq, sorted(set(layers)), sorted(set(numbers))]).batches:
        layer, head, src, dst, weight = (column.to_numpy() for column in batch.columns)
        at = place[layer, head]
        wanted = at >= 0
        found[at[wanted], np.searchsorted(kept, src[wanted]), dst[wanted]] = weight[wanted]
    return found


def cells(run: Run, heads: list[Head], shards: list[Path] | None = None) -> Iterator[tuple[int, int, Floats]]:
    """Yield each sequence's seq, its number of rows, and the weights of some of the run's heads as [head, cell].

    The cells are in row order. In a causal run, a row has only the cells up to the diagonal.
    """
    stored = defaultdict(list)  # the heads in each layer's files
    for table in run.read(tables.HEADS, "layer", "head"):
        for row in table.sort_by("head").to_pylist():
            stored[row["layer"]].append(row["head"])
    for shard in shards or run.files(tables.SEQUENCES):
        paths = {layer: run.file(tables.ATTENTION, shard, layer) for layer in {layer for layer, _ in heads}}
        blocks = _blocks(paths, heads, stored)
        buffer = np.empty((len(heads), 0), np.float32)
        for seq, n, columns in _shapes(run, shard):
            size = n * (n + 1) // 2 if run.causal else n * columns
            while buffer.shape[1] < size:
                block = next(blocks, None)
                if block is None:
                    raise AttnwhError(f"Run {run.name!r} has fewer weights than it should. Run `attnwh verify`.")
                buffer = np.concatenate([buffer, block], axis=1)
            yield seq, n, np.ascontiguousarray(buffer[:, :size])
            buffer = buffer[:, size:]


def _shapes(run: Run, shard: Path) -> Iterator[tuple[int, int, int]]:
    """Each sequence's seq, its number of rows and its number of columns."""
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


def _blocks(paths: dict[int, Path], heads: list[Head], stored: dict[int, list[int]]) -> Iterator[Floats]:
    """Yield a shard's [head, cell], a row group at a time. `paths` and the `stored` heads are by layer.

    With very many heads, a row group of each is too much for memory. It is then read several times, for a part each.
    """
    with ExitStack() as stack:
        files = {layer: stack.enter_context(pq.ParquetFile(path, pre_buffer=False)) for layer, path in paths.items()}
        first_layer = heads[0][0]
        groups = files[first_layer].num_row_groups // len(stored[first_layer])  # of each head
        step = max(1, BLOCK_CELLS // len(heads))
        for group in range(groups):
            size = files[first_layer].metadata.row_group(group).num_rows
            for start in range(0, size, step):
                block = np.empty((len(heads), min(step, size - start)), np.float32)
                for row, (layer, head) in zip(block, heads, strict=True):
                    at = stored[layer].index(head) * groups + group
                    column = files[layer].read_row_group(at, ["weight"], use_threads=False)[0]
                    row[:] = column.to_numpy()[start : start + step]
                yield block


def seqs_in(shard: Path) -> list[int]:
    """Return the seqs in one file of the table `sequences`."""
    return list(pq.ParquetFile(shard).read(["seq"])[0].to_pylist())
