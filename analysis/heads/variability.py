"""Variability (thesis 3.5). The formula is queries/sql/measure_variability.sql."""

import pyarrow as pa

from attnwh.analysis.runs.summary import Summary, summary
from attnwh.ingest.options import RunOptions
from attnwh.queries.session import Session
from attnwh.schema.folder import Run
from attnwh.schema.results import HEAD_VARIABILITY
from attnwh.schema.storing import storing
from attnwh.support.progress import progress

BY_LAYER = """
    SELECT layer, avg(variability) AS variability, avg(variability_norm) AS variability_norm, avg(uniform) AS uniform
    FROM head_variability WHERE run = $run GROUP BY layer ORDER BY layer"""


def variability(session: Session, options: RunOptions) -> Summary:
    run = session.folder.run(options.run)
    with storing(session.folder, run, "variability", options.settings()) as stage, stage.part("all") as part:
        part.write(HEAD_VARIABILITY, [measure(session, run)])
    return summary(session, run.name, [HEAD_VARIABILITY], "Mean variability by layer:", BY_LAYER)


def measure(session: Session, run: Run) -> pa.Table:
    """A layer at a time, in order of layer and head."""
    layers = session.table("SELECT DISTINCT layer FROM whole_heads(?) ORDER BY layer", [run.name])[0].to_pylist()
    query = "FROM measure_variability(?, ?) ORDER BY head"
    return pa.concat_tables(
        session.table(query, [run.name, n]) for n in progress("Variability", len(layers), "layer", iterable=layers)
    )
