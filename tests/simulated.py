"""Made-up values in plain tables, under the catalog's own statistical macros."""

import numpy as np
import pyarrow as pa

from attnwh.queries import catalog
from attnwh.queries.library import in_dependency_order

OVER_TABLES = ("why_", "field_values", "compare_r", "compare_s", "compare_g", "metric_values", "head_means")


def macros():
    """A database with the macros that read no table of their own."""
    con = catalog.connect()
    for entry in in_dependency_order():
        if entry.name == "clustered_means" or not entry.example:
            catalog.define(con, entry)
    return con


def database(values, docs, labels=None, lengths=None):
    """values[run] is [head, seq]."""
    con, n = macros(), len(docs)
    tables = {
        "heads": [{"run": run, "name": "1-1"} for run in values],
        "runs": [
            {"run": run, "level": "word", "sources": "all", "stack": "encoder", "measures": ["own"], "settings": "{}"}
            | {"model_hash": "", "model_type": "bert", "modality": "text", "layers": 1, "heads": 1, "causal": False}
            for run in values
        ],
        "predictions": [
            {"run": "a", "seq": seq, "correct": label == "y", "predicted": label}
            for seq, label in enumerate(labels or "x")
        ],
        "media": [{"run": "", "seq": 0, "file": 0, "hash": ""}],
        "sequence_values": [{"run": "", "seq": 0, "name": "", "value": "0"}],
        "own_measures": [{"run": "", "layer": 1, "head": 1, "seq": 0, "measure": "own", "value": 0.0}],
        "sequences": [
            {"run": run, "seq": seq, "doc": str(docs[seq]), "text": "t", "truncated": False, "token_ids": [1]}
            | {"label": labels[seq] if labels else "", "length": int(lengths[seq]) if lengths is not None else 9}
            | {"meta": f'{{"a/b.c": "{labels[seq] if labels else ""}"}}'}
            for run in values
            for seq in range(n)
        ],
    }
    for name, rows in tables.items():
        con.from_arrow(pa.Table.from_pylist(rows)).create(name)
    for run, found in values.items():
        head, seq = np.indices(found.shape).reshape(2, -1)
        rows = con.from_arrow(pa.table({"head": head, "seq": seq, "entropy": found.ravel()}))
        rows = rows.project(f"'{run}' AS run, 1 AS layer, *")
        rows.create("head_sequences") if run == "a" else rows.insert_into("head_sequences")
    for entry in in_dependency_order():
        if entry.name.startswith(OVER_TABLES):
            catalog.define(con, entry)
    return con


def columns(con, call):
    return con.sql(f"FROM {call} ORDER BY head").fetchnumpy()


def document_of_each_sequence(chance, sizes, documents):
    """Documents of about four sequences: `equal`, `log-normal`, or so but that `one holds half` of all."""
    counts = np.full(documents, 4)
    if sizes == "log-normal":
        counts = np.ceil(chance.lognormal(0.8, 1, documents)).astype(int)
    if sizes == "one holds half":
        counts[0] = counts[1:].sum()
    return np.repeat(np.arange(documents), counts)


def noise(chance, docs, heads, correlation):
    """Standard normal values as [head, seq], with this correlation within a document."""
    of_documents = chance.normal(size=(heads, max(docs) + 1))[:, docs]
    return correlation**0.5 * of_documents + (1 - correlation) ** 0.5 * chance.normal(size=(heads, len(docs)))
