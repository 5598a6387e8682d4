"""`analyze views`, which a large ingest ends with: storing the rows that views.py then serves."""

from functools import partial

import pyarrow as pa
from more_itertools import flatten

from attnwh.queries.frugal import frugally
from attnwh.queries.kept import views
from attnwh.queries.session import Session
from attnwh.schema import Part, Run
from attnwh.schema.result_store import digest, storing
from attnwh.schema.results import KEPT, KEPT_ROWS
from attnwh.support.settings import OnRun

STEP = 1000  # sequences at a time, for a view that has rows by sequence


def keep_views(session: Session, settings: OnRun) -> list[str]:
    """Returns the views that have rows for the run. Each is stored before the next, which may rest on it."""
    run = session.folder.run(settings.run)

    def write(view: str, part: Part) -> None:
        ranges = (f" AND seq >= {at} AND seq < {at + STEP}" for at in range(0, run.sequences + run.skipped, STEP))
        queries = (views.packed(view) + some for some in (ranges if "seq" in views.VIEWS[view].split() else [""]))
        batches = flatten(session.stream(query, [run.name]).batches for query in queries)
        part.write(KEPT_ROWS, (pa.table(batch) for batch in batches))

    filled = []
    for view in views.VIEWS:
        with storing(session.folder, run, _name(view), settings) as part:
            frugally(session, partial(write, view, part))
        filled += [view] * bool(part.written)
    return filled


def are_kept(run: Run) -> bool:
    return all((run.path / "results" / _name(view)).is_dir() for view in views.VIEWS)


def _name(view: str) -> str:
    return f"{KEPT}.{digest(view)}"
