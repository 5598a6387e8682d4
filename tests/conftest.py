import gc
import os
import shutil
import subprocess
import sys
from functools import cache
from types import SimpleNamespace

if "PYTEST_XDIST_WORKER" in os.environ:  # the workers share the cores
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    os.environ.setdefault("NUMBA_NUM_THREADS", "1")

import fitting
import hypothesis
import pytest
import reference
import seq2seq
import tiny as checkpoints
import tiny_media
import varied_runs
from filelock import FileLock
from helpers import ROOT, add_media, add_pairs, attach_spans, unpack_release
from playwright.sync_api import sync_playwright
from transformers import AutoModelForMaskedLM

import attnwh
from attnwh.cli import main
from attnwh.ingest.corpus.reading import DEMO
from attnwh.queries import catalog
from attnwh.queries.safety import definitions

QUIET = "--disable-background-networking --disable-component-update --disable-sync --disable-quic --no-first-run"
gc.set_threshold(50_000)  # each full collection visits all of torch's and transformers' objects
hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=100)
hypothesis.settings.load_profile("seeded")


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """`tiny("bert")` is the folder of a small random checkpoint."""

    @cache
    def checkpoint(family, auto=None, **changes):
        return checkpoints.save(family, tmp_path_factory.mktemp("model") / family, auto, **changes)

    return checkpoint


@pytest.fixture(scope="session")
def translator(tmp_path_factory):
    """`translator("t5")` is the folder of a small random encoder-decoder, with its head."""
    return cache(lambda family: seq2seq.save(family, tmp_path_factory.mktemp("translator") / family))


@pytest.fixture(scope="session")
def media_model(tmp_path_factory):
    """`media_model("llava")` is the folder of a small random checkpoint that reads images or sound."""
    return cache(lambda family: tiny_media.save(family, tmp_path_factory.mktemp("model") / family))


@pytest.fixture(autouse=True)
def own_folder(tmp_path, tmp_path_factory, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("ATTNWH_DB", raising=False)
    monkeypatch.setenv("ATTNWH_CACHE", str(tmp_path_factory.mktemp("cache")))


@pytest.fixture(scope="session", autouse=True)
def shortcuts():
    """No test waits for the disk. Where workers share the cores, DuckDB's threads would wait for each other."""
    connect = catalog.connect
    with pytest.MonkeyPatch.context() as patch:
        if "PYTEST_XDIST_WORKER" in os.environ:
            patch.setattr(catalog, "connect", lambda *given: connect(*given).execute("SET threads = 1"))
        patch.setattr(os, "fsync", lambda descriptor: None)
        patch.setattr(definitions, "read", once_per_file(definitions.read))
        gc.freeze()  # what has been imported stays, so no collection needs to visit it
        yield


def once_per_file(read_definitions):
    """Cache the list of a catalog's definitions until its file changes. Listing them is half the cost of connecting."""
    cached = {}

    def read(con):
        query = "SELECT path FROM system.main.duckdb_databases() WHERE database_name = 'warehouse' AND readonly"
        attached = con.execute(query).fetchall()
        if not attached:  # it is being edited
            return read_definitions(con)
        path = attached[0][0]
        if not os.path.lexists(path) or os.path.lexists(f"{path}.wal"):
            return read_definitions(con)
        status = os.lstat(path)
        version = path, status.st_ino, status.st_size, status.st_ctime_ns
        if version not in cached:
            if len(cached) > 20:
                cached.clear()
            cached[version] = read_definitions(con)
        return cached[version]

    return read


@pytest.fixture(scope="session")
def stanza_dir():
    """A small pipeline from Stanza's own trainers. It is trained once on the demo corpus, and kept in build/."""
    folder = ROOT / "build" / "stanza-demo"
    folder.parent.mkdir(exist_ok=True)
    with FileLock(f"{folder}.lock"):
        if not (folder / "resources.json").exists():
            subprocess.run([sys.executable, ROOT / "tests" / "stanza_pipeline.py", DEMO, folder], check=True)
    return folder


@pytest.fixture(scope="session")
def upgraded_catalog(tmp_path_factory):
    """`upgraded_catalog(1)` is the catalog of the released format-1 warehouse after today's attnwh has opened it."""

    @cache
    def upgrade(format):
        folder = tmp_path_factory.mktemp(f"format-{format}")
        unpack_release(format, folder)
        with attnwh.open(folder / "warehouse.duckdb") as opened:
            opened.sql("SELECT 1")
        return opened.path

    return upgrade


@pytest.fixture
def format_1(tmp_path, upgraded_catalog):
    """The data folder of a warehouse that release 1.0 wrote, where `warehouse` opens it.

    Its catalog is upgraded already, because that takes seconds. To test the upgrade itself, call `unpack_release`.
    """
    data = unpack_release(1, tmp_path)
    shutil.copyfile(upgraded_catalog(1), tmp_path / "warehouse.duckdb")
    return data


@pytest.fixture
def format_6(tmp_path, upgraded_catalog):
    """The same as `format_1`, for release 2.0."""
    data = unpack_release(6, tmp_path)
    shutil.copyfile(upgraded_catalog(6), tmp_path / "warehouse.duckdb")
    return data


@pytest.fixture
def warehouse(tmp_path):
    with attnwh.open(tmp_path / "warehouse.duckdb") as opened:
        yield opened


@pytest.fixture(scope="session")
def _reused_warehouse(tmp_path_factory):
    with attnwh.open(tmp_path_factory.mktemp("reused") / "warehouse.duckdb") as opened:
        yield opened


@pytest.fixture
def reused(_reused_warehouse):
    """A warehouse without runs, like `warehouse`, but faster: one catalog serves all tests, and stays connected.

    It is not in the test's folder. Use `warehouse` to run commands, to look at files, or to create views.
    """
    yield _reused_warehouse
    for run in _reused_warehouse._folder.run_names():
        _reused_warehouse.drop(run)


@pytest.fixture(scope="session")
def shared(tmp_path_factory, tiny):
    """A warehouse that tests only read: 60 demo sentences in four documents, in a run per family."""
    with attnwh.open(tmp_path_factory.mktemp("shared") / "warehouse.duckdb") as opened:
        for family in ("bert", "gpt2"):
            opened.ingest(tiny(family), limit=60, precision="float32")
        opened.ingest(tiny("bert", seed=1), limit=50, precision="float32", run="tuned")
        attach_spans(opened, "bert")
        add_pairs(opened, tiny)
        yield opened


@pytest.fixture(scope="session")
def exemplary(tmp_path_factory, shared, media_model):
    """A copy of `shared` with runs of pictures and speech too, so that every macro's example works."""
    path = tmp_path_factory.mktemp("exemplary") / "warehouse.duckdb"
    shutil.copytree(f"{shared.path}.data", f"{path}.data")
    with attnwh.open(path) as opened:
        add_media(opened, media_model)
        yield opened


@pytest.fixture(scope="session")
def analysed(tmp_path_factory, tiny):
    """A warehouse that tests only read, with a run of each kind and nearly every analysis."""
    with attnwh.open(tmp_path_factory.mktemp("figures") / "warehouse.duckdb") as warehouse:
        for step, run, model in ((0, "bert", tiny("bert", AutoModelForMaskedLM)), (1, "tuned", tiny("bert", seed=1))):
            warehouse.ingest(model, limit=80, run=run, series="tuning", step=step)
            warehouse.analyze.variability(run)
        warehouse.ingest(tiny("bert", AutoModelForMaskedLM), limit=80, run="effective", kind="effective")
        (measure := warehouse.path.with_name("m.sql")).write_text(
            "SELECT layer, head, seq, max(weight) AS peak FROM attention GROUP BY ALL"
        )
        warehouse.ingest(tiny("gpt2"), limit=10, run="bare", no_attention=True, measure=measure)
        story = warehouse.path.with_name("story.txt")
        story.write_text("1 The sea is cold.\n2 The tide is low.\n3 What is cold?\tsea\t1\n")
        warehouse.ingest(tiny("bert"), corpus=story, annotator="none", run="story")
        passages = ["so so it", "it is so", "so it is", "is is"]
        rows = [
            {"passages": passages[n % 2 :][:3], "question": "is it so " * (n + 1), "label": n % 3} for n in range(4)
        ]
        warehouse.ingest(tiny("gpt2"), corpus=rows, template="{passages} {question}", annotator="none", run="ranked")
        rows = [{"text": "so it is", "corrupt": "so is it", "answer": "a", "foil": "of"}] * 2
        warehouse.ingest(
            tiny("gpt2"), corpus=rows, answer_column="answer", foil_column="foil", annotator="none", run="clean"
        )
        warehouse.ingest(like="clean", corpus=rows, text_column="corrupt", run="corrupt")
        warehouse.ingest(tiny("gpt2"), corpus=fitting.rows(12), run="marked", no_focus=True, **fitting.TEMPLATED)
        warehouse.fit("marked", "cite", top=3, **fitting.CITING)
        add_pairs(warehouse, tiny)
        warehouse.patch("clean", "corrupt")
        warehouse.patch("clean", "corrupt", heads="mlp")
        warehouse.circuit("clean", "corrupt", steps=1, confirm=3, sizes="8,64")
        warehouse.ablate("clean")
        warehouse.analyze.direct("clean")
        warehouse.analyze.layers("story")
        warehouse.analyze.change("tuned", "bert")
        warehouse.analyze.match("tuned", "bert")
        for analysis in ("similarity", "parse"):
            getattr(warehouse.analyze, analysis)("bert")
        for analysis in (warehouse.analyze.saliency, warehouse.analyze.layers, warehouse.ablate, warehouse.prune):
            analysis("bert", limit=40)
        yield warehouse


@pytest.fixture(scope="session")
def varied(tmp_path_factory, tiny, translator):
    """A warehouse that tests only read, with answers, fields, several scripts, a long text and a translation."""
    with attnwh.open(tmp_path_factory.mktemp("varied") / "warehouse.duckdb") as warehouse:
        varied_runs.ingest(warehouse, tiny, translator)
        yield warehouse


@pytest.fixture(scope="session", params=["bert", "gpt2"])
def known(request, tiny):
    """A run of `shared`, and its sentences by the plain reference."""
    return request.param, reference.sentences(tiny(request.param), DEMO, limit=60)


@pytest.fixture(scope="module")
def backup(original, tmp_path_factory):
    """A copy of the data folder of a test module's `original` warehouse."""
    return shutil.copytree(original._folder.path, tmp_path_factory.mktemp("backup") / "data")


@pytest.fixture
def restored(original, backup, monkeypatch):
    """A test module's `original` warehouse, whose data folder is restored after each test. Commands open it too."""
    monkeypatch.setenv("ATTNWH_DB", str(original.path))
    yield original
    shutil.rmtree(original._folder.path)
    shutil.copytree(backup, original._folder.path)


@pytest.fixture(scope="session")
def downloads(tmp_path_factory):
    """The folder into which the `browser` saves files."""
    return tmp_path_factory.mktemp("downloads")


@pytest.fixture(scope="module", params=["chromium", "firefox"])
def browser(request, downloads):
    program = shutil.which(request.param) or shutil.which(f"{request.param}-esr")
    if not program:
        pytest.skip(f"{request.param} is absent")
    with sync_playwright() as driver:
        if request.param == "chromium":
            yield driver.chromium.launch(executable_path=program, downloads_path=downloads, args=QUIET.split())
        else:  # This channel drives an ordinary Firefox, and not Playwright's own build.
            yield driver.firefox.launch(executable_path=program, downloads_path=downloads, channel="moz-firefox")


@pytest.fixture
def cli(monkeypatch, capfd):
    """Run a command in this process. An exception that would be a traceback fails the test."""

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["attnwh", *map(str, arguments)])
        capfd.readouterr()
        with pytest.raises(SystemExit) as stopped:
            main()
        out, err = capfd.readouterr()
        code = stopped.value.code
        return SimpleNamespace(
            out=out, err=err + code if isinstance(code, str) else err, code=1 if isinstance(code, str) else code or 0
        )

    return run
