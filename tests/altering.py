"""Changing what a run has stored, as someone else might, so that its manifest still fits."""

import json

import pyarrow as pa
import pyarrow.parquet as pq

from attnwh.support import files


def change_run_row(run, **values):
    (path,) = run.path.glob("runs/*.parquet")
    table = pq.ParquetFile(path).read()
    for name, value in values.items():
        table = table.set_column(table.column_names.index(name), name, pa.array([value]))
    pq.write_table(table, path)
    entry = {"rows": 1, "bytes": path.stat().st_size, "sha256": files.checksum(path)}
    change_json(run.path / "manifest" / "run.json", {f"runs/{path.name}": entry})


def change_json(path, changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))
