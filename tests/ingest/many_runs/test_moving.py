"""`copy` and `rename`: afterwards every table says what it would if the runs had been made under their new names."""

import itertools
import shlex
import shutil
import signal
from pathlib import Path

import crashing
import pytest
import transformers
from helpers import contents, files_of, tuples, value
from paired_runs import PLAIN, ROWS

import attnwh
from attnwh import AttnwhError
from attnwh.schema.tables import TABLES

SPANS = [{"seq": seq, "name": "s", "first_word": 2, "last_word": 3} for seq in range(len(ROWS))]
VARYING = {"run_id", "earlier_ids", "depends_on", "created", "started", "ingests"}


def intervene(warehouse, clean, corrupt):
    warehouse.patch(clean, corrupt)
    warehouse.patch(clean, corrupt, heads="1-2,mlp 2,3-1", together=True, metric="probability")
    warehouse.patch(clean, corrupt, heads="2-1,mlp 1", at="s")
    warehouse.ablate(clean, corrupt_run=corrupt, method="resample")
    warehouse.ablate(clean, corrupt_run=corrupt, method="resample", keep="1-1,2-2")
    warehouse.circuit(clean, corrupt, steps=1, confirm=1, sizes="8")


def compare(warehouse, base, tuned):
    warehouse.analyze.change(tuned, base)
    warehouse.analyze.match(tuned, base)
    warehouse.analyze.parse(base)
    warehouse.analyze.parse(tuned, weights_from=base)


def build(warehouse, tiny, clean="clean", corrupt="corrupt", base="base", tuned="tuned"):
    warehouse.ingest(tiny("gpt2"), corpus=ROWS, run=clean, text_column="text", doc_column="doc", **PLAIN)
    warehouse.ingest(like=clean, corpus=ROWS, text_column="corrupt", run=corrupt)
    for run in (clean, corrupt):
        warehouse.annotate(run, SPANS)
    intervene(warehouse, clean, corrupt)
    warehouse.ingest(tiny("bert", transformers.AutoModelForMaskedLM), limit=70, run=base)
    warehouse.ingest(tiny("bert", seed=1), limit=70, run=tuned)
    compare(warehouse, base, tuned)
    warehouse.ingest(run=base, limit=72, append=True)  # so that the results know it by an earlier id
    warehouse.analyze.variability(base)


@pytest.fixture(scope="module")
def original(tmp_path_factory, tiny):
    with attnwh.open(tmp_path_factory.mktemp("original") / "warehouse.duckdb") as warehouse:
        build(warehouse, tiny)
        yield warehouse


def tables(warehouse, runs=None, renamed=()):
    """Every stored table's rows as text, in which the `renamed` runs are given their new names."""
    found = {}
    for table in TABLES:
        if table.name in ("attention", "focus"):
            rows = tuples(warehouse, f"SELECT run, count(*), sum(hash(layer, head, seq)) FROM {table.name} GROUP BY 1")
        else:
            columns = [f'"{column.name}"' for column in table.columns if column.name not in VARYING]
            rows = tuples(warehouse, f"SELECT run, {', '.join(columns)} FROM {table.name}")
        rows = [[f"{cell:.7g}" if isinstance(cell, float) else cell for cell in row] for row in rows]
        texts = [repr(row) for row in rows if runs is None or row[0] in runs]
        for old, new in dict(renamed).items():
            for form in ("'{}'", '"{}"', "change.{}'", "match.{}'", "from.{}'", "from {}'", "--run {}"):
                texts = [text.replace(form.format(old), form.format(new)) for text in texts]
        found[table.name] = sorted(texts)
    return found


def test_renamed_runs_are_as_if_they_had_been_made_under_their_new_names(restored, warehouse, tiny, cli):
    names = {"clean": "one", "corrupt": "two.b", "base": "Base", "tuned": "four"}
    for old, new in names.items():
        assert cli("rename", old, new).code == 0
    restored.verify()
    build(warehouse, tiny, *names.values())
    assert tables(restored) == tables(warehouse)
    assert [path.name for path in restored._folder.staging.iterdir()] == []
    restored.drop("two.b")
    assert tuples(restored, "SELECT analysis FROM analyses WHERE run = 'one'") == [("spans",)]


def test_a_copy_carries_the_results_and_the_runs_that_they_need(restored, warehouse):
    before = files_of(restored._folder.path)
    assert restored.copy("clean", to=warehouse.path).runs == ("corrupt", "clean")
    assert restored.copy("tuned", to=warehouse.path).runs == ("base", "tuned")
    warehouse.verify()
    assert tables(warehouse) == tables(restored)
    assert contents(warehouse, "base") == contents(restored, "base")
    assert files_of(restored._folder.path) == before
    with pytest.raises(AttnwhError, match=r"There is a run 'clean'.*--name"):
        restored.copy("clean", to=warehouse.path)


def test_a_second_copy_is_a_run_of_its_own(restored, warehouse):
    restored.copy("clean", to=warehouse.path)
    warehouse.rename("corrupt", "broken")
    assert "broken, which the results need, was there" in str(restored.copy("clean", to=warehouse.path, name="twin"))
    wanted = tables(warehouse, ["clean"], {"clean": "twin"})
    warehouse.drop("clean")
    warehouse.verify()
    assert tables(warehouse, ["twin"]) == wanted
    intervene(warehouse, "twin", "broken")
    assert tables(warehouse, ["twin"]) == wanted

    restored.copy("base", to=restored.path, name="again")
    assert tables(restored, ["again"]) == tables(restored, ["base"], {"base": "again"})
    restored.drop("base")
    assert value(restored, "SELECT count(*) FROM analyses WHERE run = 'tuned'") == 0
    assert value(restored, "SELECT count(*) FROM parse_probe WHERE run = 'again'") > 0


def test_what_cannot_come_along_is_named(restored, warehouse):
    restored.ingest(like="tuned", run="third")
    restored.analyze.change("third", "tuned")
    assert "not copied: change.base of tuned, match.base of tuned" in str(restored.copy("third", to=warehouse.path))
    restored.copy("corrupt", to=warehouse.path)
    warehouse.annotate("corrupt", [span | {"first_word": 1} for span in SPANS])
    assert "patching of clean is set aside" in str(restored.copy("clean", to=warehouse.path))
    warehouse.verify()
    at_span = "SELECT count(*) FROM patchings WHERE span = 's'"
    assert value(warehouse, at_span) == 0
    warehouse.rename("corrupt", "broken")
    warehouse.annotate("broken", SPANS)
    assert value(warehouse, f"{at_span} AND corrupt_run = 'broken'") == 2


def test_the_command_and_like_still_repeat_the_run(warehouse, tiny, cli, monkeypatch):
    Path("texts.txt").write_text("so it is\nit is\n")
    warehouse.ingest(tiny("bert"), corpus="texts.txt", annotator="none", series="s", step=5)
    warehouse.rename("s-5", "renamed")
    with attnwh.open("far/away/other.duckdb") as other, attnwh.open("fresh.duckdb") as fresh:
        warehouse.copy(series="s", to=other.path)
        assert "in no series" in str(warehouse.copy("renamed", to=other.path, name="twin"))
        for (command,) in tuples(other, "SELECT command FROM runs"):
            assert "already there" in cli(*shlex.split(command)[1:], "--db", other.path).out
            assert cli(*shlex.split(command)[1:], "--db", fresh.path).code == 0
        assert tuples(fresh, "SELECT run, series, step FROM runs ORDER BY 1") == [
            ("renamed", "s", 5),
            ("twin", None, None),
        ]
        monkeypatch.chdir("far")
        other.ingest(like="twin", run="repeated")
        assert contents(other, "repeated") == contents(fresh, "renamed") == contents(warehouse, "renamed")


@pytest.mark.parametrize("format", [1, 6])
def test_the_runs_of_earlier_releases(request, warehouse, format):
    request.getfixturevalue(f"format_{format}")
    runs = warehouse._folder.run_names()
    names = {run: f"new-{run}" for run in runs}
    before = tables(warehouse)
    with attnwh.open("other.duckdb") as other:
        warehouse.copy(runs, to=other.path)
        assert warehouse._folder.recorded_format() == format
        other.verify()
        assert tables(other) == before
        warehouse.copy("bert", to=other.path, name="twin")
        results = "SELECT analysis FROM analyses WHERE run = ? ORDER BY 1"
        assert tuples(other, results, ["twin"]) == tuples(other, results, ["bert"])
        other.verify("twin")
    for old, new in names.items():
        warehouse.rename(old, new)
    warehouse.verify()
    assert tuples(warehouse, "SELECT DISTINCT base_run FROM head_change") == [("new-bert",)]
    assert tuples(warehouse, "SELECT DISTINCT test_run FROM parse_probe") == [("new-bert",)]
    for old, new in names.items():
        warehouse.rename(new, old)
    assert tables(warehouse) == before


def test_a_changed_file_is_found_and_nothing_changes(restored, warehouse):
    (path, *_) = restored._folder.path.glob("run=corrupt/focus/layer=2/*.parquet")
    path.write_bytes(path.read_bytes()[::-1])
    before = set(files_of(restored._folder.path))
    with pytest.raises(AttnwhError, match=f"{path.name} has changed"):
        restored.copy("clean", to=warehouse.path)
    assert warehouse._folder.run_names() == []
    with pytest.raises(AttnwhError, match=f"{path.name} has changed"):
        restored.rename("corrupt", "other")
    assert files_of(restored._folder.path).keys() == before


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["rename", "clean", "CORRUPT"], "There is a run 'corrupt'"),
        (["rename", "clean", "clean"], "There is a run 'clean'"),
        (["rename", "claen", "x"], "Did you mean 'clean'"),
        (["rename", "clean", "../x"], "cannot name a run"),
        (["copy", "--run", "clean", "--to", "o.duckdb", "--name", "a b"], "Give --name a letter"),
        (["copy", "--run", "clean", "--to", "o.duckdb", "--name", "corrupt"], "need a run 'corrupt' too"),
        (["copy", "--run", "clean", "--run", "base", "--to", "o.duckdb", "--name", "x"], "--name is for one run"),
        (["copy", "--run", "clean", "--to", "."], "Give --to a file"),
        (["copy", "--run", "clean", "--to", "o.parquet"], "Give --to a warehouse"),
        (["copy", "--series", "s", "--to", "o.duckdb"], "no series 's'"),
    ],
)
def test_refusals(restored, cli, tmp_path, arguments, message):
    before = files_of(restored._folder.path)
    assert message in cli(*arguments).err
    assert (files_of(restored._folder.path), files_of(tmp_path)) == (before, {})


def test_another_run_with_a_needed_name_is_never_taken_for_it(restored, warehouse, tiny):
    warehouse.ingest(tiny("gpt2"), limit=2, run="corrupt")
    with pytest.raises(AttnwhError, match="need another run of that name"):
        restored.copy("clean", to=warehouse.path)
    assert warehouse._folder.run_names() == ["corrupt"]


def test_a_list_of_moves_cannot_lead_out_of_the_data_folder(restored, tmp_path):
    (place := restored._folder.staging / "rename-x").mkdir(parents=True)
    (place / "moves.json").write_text('[["format.json", "../taken"]]')
    with pytest.raises(AttnwhError, match="only paths in the data folder"):
        restored.ls()
    assert not restored.path.with_name("taken").exists()


@pytest.mark.parametrize("action", ["rename", "copy"])
def test_killed_at_any_rename_it_leaves_the_old_state_or_the_new(warehouse, reused, tiny, action):
    for run in ("a", "b"):
        warehouse.ingest(tiny("bert"), limit=1, heads="1-1", run=run)
    warehouse.analyze.change("a", "b")
    warehouse.analyze.change("b", "a")
    reused.ingest(tiny("bert"), limit=1, heads="1-1", run="own")
    changed = warehouse if action == "rename" else reused
    arguments = ["rename", "a", "c"] if action == "rename" else ["copy", "--run", "a", "--to", reused.path]
    arguments += ["--db", warehouse.path]
    shutil.copytree(changed._folder.path, "backup")

    def state():
        query = "SELECT run, base_run, command FROM runs LEFT JOIN head_change USING (run) ORDER BY ALL"
        return tuples(changed, query), changed._folder.damage()

    before, states = state(), []
    for point in itertools.count(1):
        code = crashing.exit_code(crashing.start(crashing.die_at_rename, point, arguments))
        states.append(state())
        if code != -signal.SIGKILL:
            break
        if states[-1] != before or action == "rename":  # otherwise the copy goes on from what the attempt left
            shutil.rmtree(changed._folder.path)
            shutil.copytree("backup", changed._folder.path)
    after = states[-1]
    assert (code, after[1]) == (0, [])
    assert after != before
    assert all(each in (before, after) for each in states)
    assert states.count(before) > 2
    assert states.count(after) > 1
    changed.verify()
