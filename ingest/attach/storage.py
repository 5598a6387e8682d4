"""The one result that holds a run's attached spans and columns. Each `annotate` writes it anew."""

from collections.abc import Collection

import pyarrow.parquet as pq

from attnwh.ingest.corpus.formats.values import field_key
from attnwh.ingest.settings import AnnotateSettings
from attnwh.schema import Folder, Run
from attnwh.schema.damage import refuse
from attnwh.schema.dependencies import ATTACHED, ATTACHED_TABLES, table_files
from attnwh.schema.result_store import storing
from attnwh.schema.result_store.outdated import Moved, follow_spans, outdated_results
from attnwh.schema.results import SPANS
from attnwh.schema.table import Table
from attnwh.support import Row


def stored_rows(run: Run, result: str, table: Table = SPANS) -> list[Row]:
    """Return a table's rows in one of a run's results: ATTACHED, or OF_INGEST for the spans of the corpus."""
    refuse(run.path, result)
    paths = table_files(run.path / "results" / result, table)
    return [row for path in paths for row in pq.ParquetFile(path).read().to_pylist()]


def replace_rows(
    folder: Folder, run: Run, settings: AnnotateSettings, table: Table, names: Collection[str], rows: list[Row]
) -> Moved:
    """Replace a table's rows that have these `names`, and set aside the results that read the earlier ones."""
    # A spreadsheet's header is read in lower case, so columns are matched loosely. Spans are matched exactly.
    key = str if table == SPANS else field_key
    replaced = set(map(key, names))
    outdated = outdated_results(folder)
    with storing(folder, run, ATTACHED, settings) as part:
        for each in ATTACHED_TABLES:
            kept = stored_rows(run, ATTACHED, each)
            if each == table:
                kept = [row for row in kept if key(row["name"]) not in replaced] + rows
            part.write_rows(each, (row | {"attached": True} for row in sorted(kept, key=lambda row: row["seq"])))
    return follow_spans(folder, outdated)
