"""Damage is named by `verify`, and mended by `repair` where it can be."""

import shutil
from pathlib import Path

import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from helpers import files_of, relist, tuples, value

import attnwh
from attnwh import AttnwhError
from attnwh.queries.damage import verify


@pytest.fixture(scope="module")
def original(tmp_path_factory, tiny):
    with attnwh.open(tmp_path_factory.mktemp("verify") / "warehouse.duckdb") as opened:
        opened.ingest(tiny("bert"), limit=5)
        opened.analyze.variability("bert")
        yield opened


@pytest.fixture
def sound(restored):
    """A warehouse with one run and one result, which is restored after each test. Commands open it too."""
    return restored


def test_verify_accepts_what_was_written(cli, sound):
    assert cli("verify").code == 0


def rewrite(path, change):
    """As a fault in attnwh would: the manifest agrees with the wrong rows."""
    table = change(pq.ParquetFile(path).read())
    pq.write_table(table, path)
    relist(next(parent for parent in path.parents if parent.name == "run=bert"))


@pytest.mark.parametrize(
    ("table", "damage", "message"),
    [
        ("attention/layer=2", lambda p: p.write_bytes(p.read_bytes()[:-99]), "attention/layer=2/.* has changed"),
        ("results/variability/head_variability", lambda p: p.write_bytes(b""), "head_variability/.* has changed"),
        ("attention/layer=3", lambda p: p.write_bytes(p.read_bytes()[::-1]), "attention/layer=3/.* has changed"),
        ("focus/layer=1", Path.unlink, "focus/layer=1/.* is missing"),
        ("words", lambda p: shutil.copy(p, p.with_stem(f"{p.stem} copy")), "in no manifest"),
        ("words", lambda p: rewrite(p, lambda t: t.slice(1)), "`words` does not match"),
        ("focus/layer=3", lambda p: rewrite(p, lambda t: t.slice(1)), "`focus` does not match `words` in layer 3"),
        (
            "attention/layer=1",
            lambda p: rewrite(p, lambda t: t.set_column(4, "weight", pc.multiply(t[4], 0.99))),
            "sum to 1",
        ),
    ],
)
def test_verify_names_the_damage(cli, sound, table, damage, message):
    damage(next((sound._folder.run_path("bert") / table).iterdir()))
    assert cli("verify").code == 1
    with pytest.raises(AttnwhError, match=f"run bert: .*{message}"):
        sound.verify()


@pytest.mark.parametrize(
    "options", [{"kind": "effective"}, {"kind": "rollout"}, {"top_k": 2}, {"dtype": "bfloat16"}, {"no_attention": True}]
)
def test_verify_accepts_every_sort_of_run(warehouse, tiny, options):
    warehouse.ingest(tiny("gpt2"), limit=20, max_tokens=40, **options)
    assert warehouse.verify().runs == 1


def test_a_lost_marker_costs_no_result(sound, tiny):
    next(sound._folder.run_path("bert").glob("id-*")).unlink()
    sound.ingest(tiny("bert"), limit=1, run="other")
    assert "marker of run bert" in sound.repair()
    assert (sound.verify().runs, value(sound, "SELECT count(*) FROM head_variability")) == (2, 12)


def test_repair(cli, warehouse, tiny, tmp_path):
    warehouse.ingest(tiny("bert"), limit=2)
    data = tmp_path / "warehouse.duckdb.data"
    published = files_of(data / "run=bert")
    assert "Nothing" in cli("repair").out
    warehouse.path.write_bytes(warehouse.path.read_bytes()[:20_000])
    (data / "format.json").write_text("")
    next(data.glob("run=~/words/*")).write_bytes(b"")
    (data / ".staging" / "run-lost").mkdir()
    assert "attnwh repair" in cli("ls").err
    assert len(cli("repair").out.splitlines()) == 5
    assert tuples(warehouse, "SELECT count(DISTINCT seq) FROM words") == [(2,)]
    assert (files_of(data / "run=bert"), len(list(tmp_path.glob("*.damaged-*")))) == (published, 1)
    warehouse.path.rename("moved.duckdb")
    data.rename("moved.duckdb.data")
    moved = cli("verify", "--db", "moved.duckdb")
    assert (moved.code, "copied or moved" in moved.err) == (0, True)
    assert "another folder" in cli("repair", "--db", "moved.duckdb").out
    assert "moved" not in cli("verify", "--db", "moved.duckdb").err
    shutil.rmtree("moved.duckdb.data/run=~/attention")
    assert cli("repair", "--db", "moved.duckdb").out.startswith("Rewrote 1 file in run=~")


@pytest.mark.parametrize("step", ["inspect", "_file_problems", "_row_problems"])
@pytest.mark.parametrize("change", ["replace", "drop"])
def test_a_run_that_changes_while_it_is_verified_is_not_damaged(sound, tiny, monkeypatch, step, change):
    original = getattr(verify, step)

    def overtaken(*arguments):
        monkeypatch.setattr(verify, step, original)
        sound.drop("bert") if change == "drop" else sound.ingest(tiny("bert"), limit=3, replace=True)
        return original(*arguments)

    monkeypatch.setattr(verify, step, overtaken)
    assert sound.verify().runs == (change == "replace")
