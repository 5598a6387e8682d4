"""Several checkpoints in one ingest: their steps and names, and what is done only once."""

import gc
import json
import shlex
import shutil
import weakref
from dataclasses import replace
from pathlib import Path

import pytest
import transformers
from helpers import contents, files_of, tuples, value

from attnwh import AttnwhError
from attnwh.ingest import inherited, pipeline, series
from attnwh.models.loading import checkpoints

PLACES = "SELECT run, series, step FROM runs ORDER BY series, step, run"


@pytest.fixture
def save(tiny):
    def checkpoint(folder, seed, trainers_step=None):
        shutil.copytree(tiny("bert", seed=seed), folder)
        if trainers_step is not None:
            Path(folder, "trainer_state.json").write_text(json.dumps({"global_step": trainers_step}))

    checkpoint("out/checkpoint-1000", 1)
    checkpoint("out/checkpoint-90", 0)
    return checkpoint


@pytest.mark.parametrize(
    ("name", "step"),
    [
        *{"checkpoint-500": 500, "step0": 0, "global_step_20": 20, "iter_0001000": 1000, "700": 700}.items(),
        *{"stage1-step140000-tokens294B": 140000, "step10k": 10000, "epoch=2-step=30": 30}.items(),
        *((name, None) for name in ("gpt2", "pythia-70m", "seed-1", "main", "step1.5k", "step1-step2", "writer-2")),
    ],
)
def test_a_number_is_a_step_only_if_the_name_says_so(name, step):
    assert series.step_in_name(name) == step


def test_a_glob_gives_a_run_each_in_numeric_order_and_repeating_adds_only_new_ones(warehouse, save, cli):
    save("out/checkpoint-best", 2, trainers_step=200)
    Path("out/checkpoint-logs").mkdir()
    command = ["ingest", "--model", "out/checkpoint-*", "--limit", 4]
    result = cli(*command)
    assert [line.split()[1] for line in result.out.splitlines()[:3]] == ["out-90", "out-200", "out-1000"]
    assert "checkpoint-logs" in result.err
    assert tuples(warehouse, PLACES) == [("out-90", "out", 90), ("out-200", "out", 200), ("out-1000", "out", 1000)]
    assert [row["run"] for row in warehouse.ls().rows()] == ["out-90", "out-200", "out-1000"]
    for folder, run in (("checkpoint-90", "out-90"), ("checkpoint-best", "out-200"), ("checkpoint-1000", "out-1000")):
        warehouse.ingest(f"out/{folder}", limit=4, run="alone", replace=True)
        assert contents(warehouse, run) == contents(warehouse, "alone")

    warehouse.rename("out-90", "start")
    save("out/checkpoint-2000", 3)
    before = files_of(warehouse._folder.path)
    done = warehouse.ingest("out/checkpoint-*", limit=4)
    assert [(each.run, each.written) for each in done.each] == [
        *((run, False) for run in ("start", "out-200", "out-1000")),
        ("out-2000", True),
    ]
    assert before.items() < files_of(warehouse._folder.path).items()

    for (stored,) in tuples(warehouse, "SELECT command FROM runs WHERE series = 'out'"):
        assert cli(*shlex.split(stored)[1:], "--db", "again.duckdb").code == 0
    again = cli("sql", PLACES, "--db", "again.duckdb", "--format", "csv").out.split()[1:]
    assert again == ["start,out,90", "out-200,out,200", "out-1000,out,1000", "out-2000,out,2000"]


def test_the_corpus_is_prepared_once_and_one_model_is_in_memory(reused, save, monkeypatch):
    prepared, loaded = [], []
    prepare, load_weights = pipeline.prepare, checkpoints._load_weights

    def load_alone(*given):
        assert [reference() for reference in loaded] == [None] * len(loaded)
        model, missing = load_weights(*given)
        loaded.append(weakref.ref(model))
        return model, missing

    monkeypatch.setattr(pipeline, "prepare", lambda *given, **more: prepared.append(1) or prepare(*given, **more))
    monkeypatch.setattr(checkpoints, "_load_weights", load_alone)
    save("out/checkpoint-5", 2)
    gc.disable()
    try:
        reused.ingest("out/checkpoint-*", corpus=iter(["so it is", "it is"]), annotator="none")
    finally:
        gc.enable()
    assert (len(prepared), len(loaded)) == (1, 3)
    assert tuples(reused, "SELECT DISTINCT sequences FROM runs") == [(2,)]


def test_revisions_are_loaded_in_order_of_step(reused, save, monkeypatch):
    load, asked = checkpoints.load, []

    def from_folder(settings, modality):
        asked.append((settings.model, settings.revision))
        folder = "out/checkpoint-90" if settings.revision == "step512" else "out/checkpoint-1000"
        return load(replace(settings, model=folder, revision=None), modality)

    monkeypatch.setattr(checkpoints, "load", from_folder)
    reused.ingest("lab/small", revision=["main", "step1000", "step512"], limit=2)
    assert asked == [("lab/small", revision) for revision in ("step512", "step1000", "main")]
    assert tuples(reused, PLACES) == [
        ("small-512", "small", 512),
        ("small-1000", "small", 1000),
        ("small-main", "small", None),
    ]


def test_models_without_steps_keep_their_names(reused, tiny, save):
    reused.ingest([tiny("bert"), tiny("gpt2")], limit=2)
    assert tuples(reused, PLACES) == [("bert", None, None), ("gpt2", None, None)]
    reused.ingest(tiny("bert"), like="bert", series="tuning", step=0)
    reused.ingest("out/checkpoint-*", like="bert", series="tuning")
    reused.ingest(like="tuning-90", run="copy")
    assert tuples(reused, "SELECT step FROM runs WHERE series = 'tuning' ORDER BY 1") == [(0,), (90,), (1000,)]


def test_a_whole_series_is_appended_to_and_repeated(reused, save):
    Path("a.txt").write_text("so it is\nit is\n")
    Path("b.txt").write_text("of the sea\n")
    reused.ingest("out/checkpoint-*", corpus="a.txt", annotator="none")
    reused.ingest(series="out", append=True, corpus="b.txt")
    reused.ingest("out/checkpoint-*", like="out-90", series="again")
    found = tuples(reused, "SELECT series, step, sequences FROM runs ORDER BY ALL")
    assert found == [(name, step, 3) for name in ("again", "out") for step in (90, 1000)]
    assert contents(reused, "again-1000") == contents(reused, "out-1000") != contents(reused, "out-90")


def test_a_series_keeps_the_date_of_its_first_run(reused, tiny, monkeypatch):
    for step in (1, 2):
        shutil.copytree(tiny("llama", seed=step), f"step{step}")
        tokenizer = transformers.AutoTokenizer.from_pretrained(f"step{step}")
        tokenizer.chat_template = "{{ strftime_now('%d') }}" + tokenizer.chat_template
        tokenizer.save_pretrained(f"step{step}")
        monkeypatch.setattr(inherited, "now", lambda step=step: f"2020-01-1{step}T12:00:00")
        reused.ingest(f"step{step}", series="s", corpus=["so it is"], as_chat=True, annotator="none")
    assert tuples(reused, "SELECT settings ->> 'date' FROM runs") == [("2020-01-11",)] * 2


def test_every_step_is_compared_with_the_first(reused, save):
    reused.ingest("out/checkpoint-*", limit=20)
    assert "out-1000" in str(reused.analyze.change(series="out"))
    query = "SELECT jsd FROM head_change WHERE run = ? AND base_run = 'out-90' ORDER BY layer, head"
    of_series = tuples(reused, query, ["out-1000"])
    reused.analyze.change("out-1000", "out-90")
    assert of_series == tuples(reused, query, ["out-1000"])
    assert value(reused, "SELECT max(ci_high) FROM head_change WHERE run = 'out-90'") < 1e-6 < min(of_series)[0]
    with pytest.raises(AttnwhError, match=r"no series 'oot'\. Did you mean 'out'"):
        reused.analyze.change(series="oot")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": "nothing-*"}, "matches no folder"),
        ({"model": "*/checkpoint-*"}, "are in both"),
        ({"model": "*/checkpoint-*", "series": "t"}, "both have step 90"),
        ({"model": ["out/checkpoint-90", "out/checkpoint-1000"], "series": "s", "pool": "first"}, "with --pool"),
        ({"model": "out/checkpoint-*", "run": "x"}, "Name their runs with --series"),
        ({"model": "out/checkpoint-*", "step": 3}, "for a single checkpoint"),
        ({"model": "out/checkpoint-*", "series": "a/b"}, "Give --series a letter"),
        ({"model": ["bert", "gpt2"], "revision": "main"}, "belongs to one model"),
        ({"model": ["a/bert", "b/bert"]}, "would both be run 'bert'"),
        ({"model": []}, "--model is empty"),
        ({"model": "other/checkpoint-*", "series": "s"}, "other weights.*another --series"),
        ({"model": "out/checkpoint-90", "series": "s", "run": "x"}, "Step 90 of series 's' is run 's-90'"),
        ({"model": "out/checkpoint-90", "series": "t", "run": "s-90"}, "exists with --series s"),
        ({"model": "out/checkpoint-1000", "series": "s", "limit": 3}, "has another corpus.*--like s-90"),
        ({"model": "out/checkpoint-1000", "series": "s", "pool": "first"}, "has --pool"),
    ],
)
def test_refusals(reused, save, options, message):
    save("other/checkpoint-90", 2)
    reused.ingest("out/checkpoint-90", series="s", limit=2)
    with pytest.raises(AttnwhError, match=message):
        reused.ingest(**{"limit": 2} | options)
    assert tuples(reused, PLACES) == [("s-90", "s", 90)]


def test_two_trainings_never_share_a_series_unasked(reused, save, capfd):
    reused.ingest("out/checkpoint-*", limit=2)
    before = tuples(reused, "FROM runs ORDER BY run")
    save("elsewhere/out/checkpoint-5", 2)
    with pytest.raises(AttnwhError, match="whose checkpoints are not from"):
        reused.ingest("elsewhere/out/checkpoint-*", limit=2)
    save("out/checkpoint-7", 2)
    with pytest.raises(AttnwhError, match="must be made in the same way"):
        reused.ingest("out/checkpoint-*", limit=2, pool="first")
    shutil.rmtree("out")
    save("out/checkpoint-7", 2)
    save("out/checkpoint-90", 3)
    with pytest.raises(AttnwhError, match="other weights"):
        reused.ingest("out/checkpoint-*", limit=2)
    with pytest.raises(AttnwhError, match="earlier one in series 'out': out-1000"):
        reused.ingest("out/checkpoint-*", limit=2, replace=True)
    assert tuples(reused, "FROM runs ORDER BY run") == before
    reused.drop("out-1000")
    reused.ingest("out/checkpoint-*", limit=2, replace=True)
    reused.ingest(like="out-7", run="out-7", replace=True)
    assert "To keep it there, give --series out --step 7" in capfd.readouterr().err


def test_a_model_without_a_step_stays_out_of_the_series(reused, tiny, save):
    reused.ingest([tiny("gpt2"), "out/checkpoint-90"], limit=2)
    assert tuples(reused, PLACES) == [("out-90", "out", 90), ("gpt2", None, None)]
