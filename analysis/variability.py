"""Variability (thesis 3.5). The formula is queries/sql/measure_variability.sql."""

from attnwh.analysis.options import VariabilityOptions
from attnwh.analysis.summary import Summary, summary
from attnwh.ingest.progress import progress
from attnwh.queries.session import Session
from attnwh.schema.results import HEAD_VARIABILITY
from attnwh.schema.storing import storing

BY_LAYER = """
    SELECT layer, avg(variability) AS variability, avg(variability_norm) AS variability_norm, avg(uniform) AS uniform
    FROM head_variability WHERE run = $run GROUP BY layer ORDER BY layer"""


def variability(session: Session, options: VariabilityOptions) -> Summary:
    run = session.folder.run(options.run)
    layers = session.table("SELECT DISTINCT layer FROM whole_heads(?) ORDER BY layer", [run.name])[0].to_pylist()
    with storing(session.folder, run, "variability", options.settings()) as stage, stage.part("all") as part:
        query = "FROM measure_variability(?, ?) ORDER BY head"
        found = [session.table(query, [run.name, n]) for n in progress("Variability", None, "layer", iterable=layers)]
        part.write(HEAD_VARIABILITY, found)
    return summary(session, run.name, [HEAD_VARIABILITY], "Mean variability by layer:", BY_LAYER)
