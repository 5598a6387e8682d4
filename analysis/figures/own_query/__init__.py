"""`attnwh plot --sql`: a user's rows as a grid of heads, or as a chart of any two columns."""

import duckdb
import pyarrow as pa

from attnwh.analysis.figures.figure import Figure
from attnwh.analysis.figures.gallery.definition import Definition
from attnwh.analysis.figures.own_query.columns import Columns
from attnwh.analysis.figures.own_query.shapes import any_chart, grid_of_heads
from attnwh.analysis.figures.settings import PlotSettings
from attnwh.queries.needs import hints, left_out
from attnwh.queries.needs.reading import read_by
from attnwh.queries.session import Session, explained
from attnwh.support import AttnwhError

MOST_ROWS = 20_000


def figure(session: Session, settings: PlotSettings) -> Figure:
    query = str(settings.sql)
    session.allow_users_files()
    reads = read_by(session, query)
    notes = left_out.notes(session, reads) + hints.unknown_runs(session, reads)
    data = _first_rows(session, query)
    if not len(data):
        notes += hints.unknown_layers_and_heads(session, reads)
        raise AttnwhError(" ".join(["The query gives no rows.", *notes]))
    if len(data) > MOST_ROWS:
        too_many = f"The query gives over {MOST_ROWS:,} rows. Average them, as `head_means` does."
        raise AttnwhError(" ".join([too_many, *notes]))
    columns = Columns(data)
    asks_for_axes = settings.x or settings.color or settings.mark or settings.log_x or settings.log_y
    is_grid = not asks_for_axes and {"layer", "head"} <= columns.kinds.keys()
    shaped = (grid_of_heads if is_grid else any_chart)(columns, settings)
    definition = Definition("query", shaped.title, "", "", query, shaped.draw, reshaped=lambda _: shaped.rows)
    return Figure(definition, query, data, [*shaped.notes, *notes], [], error_bars=shaped.error_bars)


def _first_rows(session: Session, query: str) -> pa.Table:
    with explained(session):
        statements = session.connection.extract_statements(query)
    try:
        return session.table(f"FROM query(?) LIMIT {MOST_ROWS + 1}", [query])
    except AttnwhError as error:
        is_select = [statement.type for statement in statements] == [duckdb.StatementType.SELECT]
        if is_select and "\nLINE " in str(error):
            session.stream(query)  # On its own it fails too, and the error then quotes the user's text.
        raise
