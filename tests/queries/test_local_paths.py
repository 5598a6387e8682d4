"""No export or page has the folders of this machine. What was distinct stays so, and the user's text stays as it is."""

import base64
import gzip
import json
import re
import shutil
import sqlite3
import sysconfig
import tarfile
import typing
from contextlib import chdir, closing
from pathlib import Path

import duckdb
import pyarrow.parquet as pq
import pytest
from helpers import ROOT, tuples, value

import attnwh
from attnwh.queries.export import paths
from attnwh.support.settings import Settings, details_of

SECRET = "secret + o'name"  # the folder that holds the model, the corpora and the warehouse
OWN = "/users/own/path.txt"
TEXTS = ["The tide comes in and then it goes out again.", f"Gulls follow {OWN} to the sea."]


def leaks(content):
    return re.findall(rb".{0,40}(?:secret|name/|pytest-).{0,40}", content)


def unpacked(path):
    """The bytes of an output, with whatever is compressed in it."""
    content = path.read_bytes()
    if path.suffix == ".parquet":
        return content + repr(pq.read_table(path).to_pydict()).encode()
    if path.suffix == ".duckdb":
        with duckdb.connect(path, read_only=True) as con:
            names = [name for (name,) in con.sql("SELECT table_name FROM duckdb_tables()").fetchall()]
            names += ["duckdb_views()", "duckdb_columns()", "duckdb_functions() WHERE NOT internal"]
            return content + repr([con.sql(f"FROM {name}").fetchall() for name in names]).encode()
    return content + b"".join(gzip.decompress(base64.b64decode(m)) for m in re.findall(rb'"(H4sI[\w+/=]+)"', content))


@pytest.fixture(scope="module")
def private(tmp_path_factory, tiny):
    """Two files of one name whose rows are cut up, so that documents are named after them."""
    home = tmp_path_factory.mktemp("private") / SECRET
    model = shutil.copytree(tiny("bert"), home / "tuned")
    corpora = [home / side / "rows.jsonl" for side in "ab"]
    for corpus in corpora:
        corpus.parent.mkdir()
        corpus.write_text("".join(json.dumps({"text": f"{corpus.parent.name} {text}"}) + "\n" for text in TEXTS))
    own = [{"text": TEXTS[1], "doc": doc, "label": OWN, "file": OWN} for doc in (OWN, ".../rows.jsonl (2), line 1")]
    (home / "spans.csv").write_text("seq,name,start,end\n0,first,0,1\n")
    (home / "store").mkdir()
    common = {"annotator": "none", "stanza_dir": home / "stanza", "heads": "1-1,2-1"}
    with chdir(tmp_path_factory.mktemp("elsewhere")), attnwh.open(home / "store" / "warehouse.duckdb") as opened:
        opened.ingest(model, corpus=corpora[0], window=5, min_words=3, run="cut", keep=f"--model {OWN}", **common)
        opened.ingest(model, corpus=corpora[1], run="cut", append=True)
        opened.annotate("cut", home / "spans.csv")
        opened.ingest(model, corpus=home / "*" / "*.jsonl", window=8, doc_column="none", run="apart", **common)
        opened.ingest(model, corpus=own, run="own", **common)
        opened.sql("CREATE VIEW mine AS SELECT run, model, doc, text FROM sequences JOIN runs USING (run)")
        yield opened


@pytest.mark.parametrize(
    ("output", "options"),
    [
        ("out.duckdb", {}),
        ("out", {}),
        ("out", {"format": "csv", "relation": ["runs", "analyses", "sequences", "skipped", "documents", "mine"]}),
        ("sqlite:///out.db", {"relation": ["runs", "analyses", "sequences", "skipped", "documents", "mine"]}),
    ],
)
def test_no_export_has_a_local_folder(private, output, options):
    assert "runs.model" in str(private.export(output, **options))
    written = {path: unpacked(path) for path in Path().rglob("*") if path.is_file()}
    assert any(b".../tuned" in content for content in written.values())
    assert {path: leaks(content) for path, content in written.items() if leaks(content)} == {}


def test_no_page_has_a_local_folder(private):
    private.report(output="report.html", run="apart")
    private.show("apart", 0, output="show.html")
    for name in ("plot.html", "plot.svg"):
        private.plot("entropy", output=name)
    pages = {path.name: unpacked(path) for path in Path().glob("*.*")}
    assert {name: leaks(content) for name, content in pages.items() if leaks(content)} == {}
    assert all(b"rows.jsonl, line 1" in pages[name] for name in ("report.html", "show.html"))
    assert b"--db" not in pages["report.html"]  # a figure's hint names no warehouse


def test_documents_stay_distinct_and_the_users_text_stays(private):
    private.export("out.duckdb", relation=["runs", "sequences", "skipped", "mine"])
    private.export("sqlite:///out.db", relation="documents", run="cut")
    query = "SELECT doc FROM (FROM sequences UNION ALL BY NAME FROM skipped) ORDER BY run, seq"
    with attnwh.open("out.duckdb") as copy, closing(sqlite3.connect("out.db")) as other:
        old, new = tuples(private, query), tuples(copy, query)
        assert len(set(old)) == len(set(new)) == len(set(zip(old, new, strict=True))) == 6
        named = [(f".../rows.jsonl{number}, line {line}",) for number in (" (3)", "") for line in (1, 2)]
        assert tuples(copy, "SELECT DISTINCT doc FROM mine WHERE run = 'cut' ORDER BY doc") == named
        assert other.execute("SELECT doc FROM documents ORDER BY doc").fetchall() == named
        for same in ("FROM sequences WHERE run = 'own'", "SELECT text FROM sequences", "SELECT settings FROM runs"):
            assert tuples(copy, f"{same} ORDER BY run, 1") == tuples(private, f"{same} ORDER BY run, 1")
        assert value(copy, "SELECT corpus FROM runs WHERE run = 'cut'") == ".../rows.jsonl + .../rows.jsonl (3)"
        reason = "2 words, under --min-words (.../rows.jsonl, line 1)"
        assert value(copy, "SELECT reason FROM skipped ORDER BY seq LIMIT 1") == reason
        command = value(copy, "SELECT command FROM runs WHERE run = 'cut'")
        assert command.startswith("attnwh ingest --model .../tuned --corpus .../rows.jsonl --annotator none ")
        assert command.count(f"--keep '--model {OWN}'") == 2


def test_files_that_share_only_the_root_or_are_named_whole(warehouse, tiny, tmp_path):
    (folder := tmp_path / SECRET).mkdir()
    (folder / "a.txt").write_text("The tide comes in.\n")
    (folder / "ada.xml").write_text(f"<author><documents><document>{TEXTS[0]}</document></documents></author>")
    common = {"annotator": "none", "heads": "1-1"}
    warehouse.ingest(
        tiny("bert"),
        corpus=[folder / "a.txt", Path(sysconfig.get_path("stdlib"), "LICENSE.txt")],
        limit=2,
        run="joined",
        **common,
    )
    warehouse.ingest(tiny("bert"), corpus=folder / "ada.xml", window=4, doc_column="none", run="whole", **common)
    stored = [doc for (doc,) in tuples(warehouse, "SELECT doc FROM documents ORDER BY run, number")]
    assert all(SECRET in doc for doc in (stored[0], stored[2]))
    warehouse.export("out.parquet", relation="documents")
    assert leaks(unpacked(Path("out.parquet"))) == []
    assert {".../a.txt", ".../ada.xml"} < set(pq.read_table("out.parquet")["doc"].to_pylist())


@pytest.mark.parametrize(("release", "folder"), [("format-1", b"/tmp/format-1"), ("format-6", b"/tmp/release")])
def test_runs_of_earlier_releases(warehouse, tmp_path, release, folder):
    with tarfile.open(ROOT / "tests" / "released" / f"{release}.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    assert folder.decode() in value(warehouse, "SELECT min(model) FROM runs")
    warehouse.export("out.duckdb", relation=["runs", "analyses", "skipped"])
    assert folder not in unpacked(Path("out.duckdb"))


def test_a_damaged_result_hides_no_path_of_its_run(warehouse, tiny):
    warehouse.ingest(tiny("bert"), limit=2)
    warehouse.analyze.variability("bert")
    next(Path().glob("*.data/run=bert/results/variability/head_*/*.parquet")).unlink()
    assert paths.ShortPaths(warehouse._session).value("model", str(tiny("bert"))) == ".../bert"


def test_every_recorded_option_that_may_be_a_path_is_known():
    def stages(base):
        return [base, *(stage for each in base.__subclasses__() for stage in stages(each))]

    fields = [field for stage in stages(Settings)[1:] for field in stage.__pydantic_fields__.items()]
    may_be_paths = {
        name
        for name, field in fields
        if details_of(field).recorded and {field.annotation, *typing.get_args(field.annotation)} & {Path, typing.Any}
    }
    never_stored = {"output", "filter_model"}  # of figures and of fine-tuning
    assert may_be_paths - set(paths.OPTIONS) == never_stored
