"""Variability: how much a head's attention pattern depends on its input (Signorelli 2021, 3.5).

The formula is in queries/sql/internal/summaries/measure_variability.sql.
"""

import math

import pyarrow as pa

from attnwh.analysis.runs import Summary, summary, weights
from attnwh.queries.needs import left_out
from attnwh.queries.session import Session
from attnwh.schema import Run
from attnwh.schema.result_store import storing
from attnwh.schema.results.analyses import HEAD_VARIABILITY
from attnwh.support import progress
from attnwh.support.settings import OnRun

BY_LAYER = """
    SELECT layer, avg(variability) AS variability, avg(variability_norm) AS variability_norm, avg(uniform) AS uniform
    FROM head_variability WHERE run = $run GROUP BY layer ORDER BY layer"""
STORED = """
    SELECT variability FROM head_variability JOIN analyses USING (run)
    WHERE run = ? AND analysis = 'variability' AND inputs = ? ORDER BY layer, head"""


def variability(session: Session, settings: OnRun) -> Summary:
    run = session.folder.run(settings.run)
    left_out.require_for(session, run.name, HEAD_VARIABILITY)
    with storing(session.folder, run, "variability", settings) as part:
        part.write(HEAD_VARIABILITY, [_measure(session, run)])
    return summary(session, run.name, [HEAD_VARIABILITY], "Mean variability by layer:", BY_LAYER)


def of_heads(session: Session, run: Run) -> pa.ChunkedArray:
    """Each head's variability, in order of layer and head. A stored result is used if it covers the whole run."""
    if run.stack == "cross":  # variability is not defined for cross-attention
        return pa.chunked_array([[math.nan] * len(weights.whole_heads(session, run.name))])
    stored = session.table(STORED, [run.name, run.inputs])
    return (stored if len(stored) else _measure(session, run))["variability"]


def rounding_error(session: Session, run: Run) -> float:
    """The largest variability that rounding the stored weights could give to a head that never varies.

    Each cell is off by up to `rounding_error`, or by 2^-11 of its weight, and each row's weights add up to 1.
    """
    query = """
        SELECT avg(error * length * if(causal, (length + 1) / 2, length) + if(error > 0, length * 2 ^ -11, 0)) AS error
        FROM (SELECT length FROM sequences WHERE run = $1),
            (SELECT causal, internal.rounding_error(settings) AS error FROM runs WHERE run = $1)"""
    return float(session.rows(query, [run.name])[0]["error"])


def _measure(session: Session, run: Run) -> pa.Table:
    """The rows of `head_variability`, in order of layer and head. Each layer is queried separately to save memory."""
    layers = sorted({layer for layer, _ in weights.whole_heads(session, run.name)})
    query = "FROM internal.measure_variability(?, ?) ORDER BY head"
    return pa.concat_tables(
        session.table(query, [run.name, n]) for n in progress("Variability", len(layers), "layer", iterable=layers)
    )
