"""What several test files do."""

import os
import subprocess
import sys
import tarfile
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
import torch

from attnwh.support import files

ROOT = Path(__file__).resolve().parents[1]
DATA = Path(os.environ.get("ATTNWH_DATA", ROOT.parent / "shared" / "data"))
COMMAND = [sys.executable, "-m", "attnwh"]


def data(name):
    if not (DATA / name).exists():
        pytest.skip(f"{name} is absent")
    return DATA / name


def spawn(*arguments, **settings):
    """The command in a process of its own."""
    return subprocess.run([*COMMAND, *map(str, arguments)], capture_output=True, text=True, **settings)


def unpack_release(format, folder):
    """Put a released warehouse into a folder, exactly as that release left it. Returns its data folder."""
    with tarfile.open(ROOT / "tests" / "released" / f"format-{format}.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return folder / "warehouse.duckdb.data"


def attach_spans(warehouse, run):
    """Give a run of the demo corpus the spans that the macros' examples name."""
    (path := warehouse.path.with_name("example.csv")).write_text("seq,name,start,end\n0,opening,0,9\n0,middle,10,20\n")
    warehouse.annotate(run, path)


def add_pairs(warehouse, tiny):
    """Make the run of pairs that the macros' examples name, with its links."""
    rows = [{"text": "so it is", "text_pair": "is it so"}, {"text": "of it", "text_pair": "it"}]
    warehouse.ingest(tiny("bert"), corpus=rows, annotator="none", run="pairs")
    (path := warehouse.path.with_name("example.links")).write_text("0-2 1-1 2p0\n1-0\n")
    warehouse.annotate("pairs", links=path)


def add_media(warehouse, media_model):
    """Make the run of pictures that the macros' examples name, and a run of speech with timed words."""
    import tiny_media

    spans = [{"name": "object", "box": [0, 0, 30, 20]}]
    pictures = [{"image": tiny_media.picture(48, 40, seed), "spans": spans} for seed in range(2)]
    warehouse.ingest(media_model("vit"), corpus=pictures, run="vit")
    clip = tiny_media.write_sound(warehouse.path.with_name("example.wav"), 0.6, [(0.1, 0.3, "so"), (0.3, 0.6, "it")])
    warehouse.ingest(media_model("whisper"), corpus=clip, lang="en", annotator="none", run="speech")


def tuples(warehouse, query, parameters=None):
    return [tuple(row.values()) for row in warehouse.sql(query, parameters).rows()]


def value(warehouse, query, parameters=None):
    ((found,),) = tuples(warehouse, query, parameters)
    return found


def assert_rows(warehouse, query, expected, keys, tolerance=2e-5):
    """The query's rows are `expected`, a dictionary from the first `keys` columns to the others."""
    rows = tuples(warehouse, query)
    found = {row[:keys]: row[keys:] for row in rows}
    assert expected
    assert len(found) == len(rows)
    assert found.keys() == expected.keys()
    for key, row in expected.items():
        assert found[key] == pytest.approx(tuple(row), abs=tolerance), (key, found[key], row)


def stored_matrix(warehouse, run, seq):
    """[layer, head, src, dst], NaN where no row is stored."""
    return _matrix(warehouse.sql("FROM attention WHERE run = ? AND seq = ?", [run, seq]).arrow())


def stored_matrices(warehouse, run):
    """Each sequence's `stored_matrix`, from one query."""
    cells = warehouse.sql("FROM attention WHERE run = ?", [run]).pl()
    return {seq: _matrix(own) for (seq,), own in cells.group_by("seq")}


def _matrix(cells):
    layer, head, src, dst = (cells[name].to_numpy() for name in ("layer", "head", "src", "dst"))
    matrix = np.full((layer.max(), max(head.max(), 1), src.max() + 1, dst.max() + 1), np.nan)
    matrix[layer - 1, head - 1, src, dst] = cells["weight"].to_numpy()
    assert np.isfinite(matrix).sum() == len(cells)
    return matrix


def contents(warehouse, run, tables=("sequences", "skipped", "words", "attention", "focus", "head_sequences")):
    """A row count and a digest of each table's rows, whatever the run is called."""
    query = "SELECT count(*), sum(hash(t)) % 1000000007 FROM (SELECT * EXCLUDE (run) FROM {} WHERE run = ?) AS t"
    return {table: tuples(warehouse, query.format(table), [run]) for table in tables}


def files_of(folder):
    return {
        path: path.stat().st_mtime_ns for path in folder.rglob("*") if path.is_file() and ".locks" not in path.parts
    }


def relist(run):
    """Make a run's manifests agree with its files, as if they had been written as they now are."""
    files.remove(run / "manifest")
    (run / "manifest").mkdir()
    paths = [
        path
        for path in run.rglob("*.parquet")
        if "results/" not in path.relative_to(run).as_posix().replace("results/ingest", "")
    ]
    listed = {
        path.relative_to(run).as_posix(): {"rows": pq.read_metadata(path).num_rows, "sha256": files.checksum(path)}
        for path in paths
    }
    files.write_json(run / "manifest" / "all.json", listed)
    files.remove(run / "parts.json")


def conllu(*sentences):
    """A treebank from sentences of `form/head/deprel` words, with any `#` lines before them."""
    blocks = []
    for sentence in sentences:
        *comments, words = sentence.split("\n")
        cells = [[*word.split("/"), "_", "_"][:3] for word in words.split(" ")]
        rows = [f"{n}\t{form}\t_\tX\t_\t_\t{head}\t{deprel}\t_\t_" for n, (form, head, deprel) in enumerate(cells, 1)]
        blocks.append("\n".join([*comments, *rows]) + "\n\n")
    return "".join(blocks)


@contextmanager
def matmul_precision(precision):
    """What a program does that trades the precision of its own matrix products for speed."""
    torch.set_float32_matmul_precision(precision)
    try:
        yield
    finally:
        torch.set_float32_matmul_precision("highest")
