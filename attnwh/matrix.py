"""One sequence's attention as an array."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from attnwh.queries.session import Session
from attnwh.support.errors import AttnwhError


class Matrix(NamedTuple):
    """`weights[layer - 1, head - 1, src, dst]`, and the word or special token at each position.

    A cell that a causal mask hides is 0, and a head that was not ingested is NaN. Rollout has one head.
    """

    weights: NDArray[np.float32]
    words: list[str]


def matrix(session: Session, run: str, seq: int) -> Matrix:
    heads = session.rows("SELECT layer, head FROM whole_heads(?)", [run])
    words = session.table("SELECT form FROM positions WHERE run = ? AND seq = ? ORDER BY idx", [run, seq])[
        0
    ].to_pylist()
    if not words:
        raise AttnwhError(f"Run {run!r} has no seq {seq}. The tables `sequences` and `skipped` list its inputs.")
    (shape,) = session.rows("SELECT layers, if(kind = 'rollout', 1, heads) AS heads FROM runs WHERE run = ?", [run])
    weights = np.full((shape["layers"], shape["heads"], len(words), len(words)), np.nan, np.float32)
    for row in heads:
        weights[row["layer"] - 1, row["head"] - 1] = 0
    query = "SELECT layer - 1, head - 1, src, dst, weight FROM attention WHERE run = ? AND seq = ?"
    for batch in session.stream(query, [run, seq]).batches:
        *cell, weight = (column.to_numpy() for column in batch.columns)
        weights[tuple(cell)] = weight
    return Matrix(weights, words)
