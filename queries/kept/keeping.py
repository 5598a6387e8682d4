"""`analyze views`, which also ends a large ingest: computing a run's standard views and storing their rows."""

from collections.abc import Iterator

import pyarrow as pa

from attnwh.queries.kept import views
from attnwh.queries.library import entries
from attnwh.queries.memory import reading_once, stream_spilling
from attnwh.queries.session import Session
from attnwh.schema import Run, staging
from attnwh.schema.result_store import digest, storing
from attnwh.schema.results import FORMULA, KEPT, KEPT_TABLES, KEPT_VIEWS
from attnwh.support.settings import OnRun

STEP = 1000  # sequences per query, for a view that has rows for each sequence


def keep_views(session: Session, settings: OnRun) -> list[str]:
    """Store the rows of each kept view for a run, and return the names of the views that have any.

    Each view is published before the next is computed, because the later ones read `even_columns`.
    """
    run = session.folder.run(settings.run)
    _delete_kept_rows(session, run)
    filled = []
    with reading_once(session.connection):
        for view, table in KEPT_TABLES.items():
            with storing(session.folder, run, _result_name(view), settings) as part:
                part.write(table, _computed_rows(session, run, view))
                if part.written:
                    filled.append(view)
                part.write_rows(KEPT_VIEWS, [{"view": view, FORMULA.name: views.formula()}])
    return filled


def are_kept(run: Run) -> bool:
    """Return whether a run has kept rows of every view, made by today's SQL."""
    return all((run.path / "results" / _result_name(view)).is_dir() for view in KEPT_TABLES)


def _delete_kept_rows(session: Session, run: Run) -> None:
    """Delete what is kept now, so that the views compute their rows again. It may be outdated or damaged."""
    with staging.publishing_paused(session.folder):
        for result in list(run.path.glob(f"results/{KEPT}.*")):
            staging.delete_published(session.folder, result)


def _computed_rows(session: Session, run: Run, view: str) -> Iterator[pa.Table]:
    query = f"SELECT *, '{views.formula()}' AS {FORMULA.name} FROM {entries()[view].full_name} WHERE run = ?"
    if "seq" in KEPT_TABLES[view].schema.names:
        queries = [f"{query} AND seq >= {start} AND seq < {start + STEP}" for start in range(0, run.inputs, STEP)]
    else:
        queries = [query]
    for each in queries:
        for batch in stream_spilling(session, each, [run.name]).batches:
            yield pa.table(batch)


def _result_name(view: str) -> str:
    return f"{KEPT}.{digest(view + views.formula())}"
