"""Runs whose stored options someone has altered. They reach only the test's own folder."""

import json
import shutil
from pathlib import Path

import pytest
from altering import change_run_row
from helpers import tuples, value

import attnwh
from attnwh import AttnwhError, like
from attnwh.analysis.runs import ReplaySettings, replay
from attnwh.ingest.settings import IngestSettings

COUNTED = "SELECT layer, head, seq, max({}) AS mine FROM focus GROUP BY ALL"
COPIED = {
    *("sentence_spans", "no_focus", "stop", "temperature", "top_p", "generations", "gold_column"),
    *("model", "revision", "dtype", "random_init", "seed", "stack", "mask"),
    *("corpus", "input_format", "encoding", "sheet", "no_header", "unit", "window", "length", "template", "as_chat"),
    *("text_column", "pair_column", "target_column", "label_column", "id_column", "doc_column"),
    *("answer_column", "foil_column", "no_space", "answer_ids", "unequal_answers", "label_map"),
    *("pair", "min_words", "max_words", "sample", "limit", "annotator", "keep", "lang", "target_lang"),
    *("max_tokens", "feed", "level", "too_long", "no_bos", "date", "markers", "prefix", "generate"),
    *("from_span", "from_last", "pool", "kind", "layers", "heads", "measure"),
    *("no_attention", "min_weight", "top_k", "precision"),
    *("image_column", "audio_column", "media_dir", "regions", "tier", "processor", "rows"),
}
NOT_COPIED = {
    *("run", "replace", "append", "like", "reset", "dry_run", "trust_remote_code", "stanza_dir", "tokenizer"),
    *("device", "device_map", "batch_tokens", "workers", "scheduler", "series", "step"),
}


@pytest.fixture(scope="module")
def original(tmp_path_factory, tiny):
    with attnwh.open(tmp_path_factory.mktemp("original") / "warehouse.duckdb") as opened:
        opened.ingest(tiny("bert"), limit=2, run="theirs")
        opened.ingest(tiny("bert"), limit=3, run="mine")
    return opened.path.parent


@pytest.fixture
def warehouse(warehouse, original):
    shutil.copytree(original, warehouse.path.parent, dirs_exist_ok=True)
    Path("secret.csv").write_text("x\n42\n")
    return warehouse


def store_options(warehouse, *changes, **columns):
    """Make the run `theirs` seem to have had an ingest for each of these changes to its options."""
    run = warehouse._folder.run("theirs")
    (first,) = run.ingests
    ingests = [first.as_json() | {"options": first.options | change} for change in changes]
    change_run_row(run, ingests=json.dumps(ingests), **columns)


def test_each_option_of_ingest_is_known_to_be_safe_to_copy_or_is_not_copied():
    assert like.COPIED == COPIED
    assert sorted([*COPIED, *NOT_COPIED]) == sorted(IngestSettings.__pydantic_fields__)


def test_like_overwrites_no_run_that_the_stored_options_name(warehouse, capfd):
    store_options(warehouse, {"run": "mine", "replace": True})
    warehouse.ingest(like="theirs")
    assert tuples(warehouse, "SELECT run, sequences FROM runs ORDER BY 1") == [("bert", 2), ("mine", 3), ("theirs", 2)]
    assert "never copied from a run: --run, --replace." in capfd.readouterr().err


@pytest.mark.parametrize("given", [{"like": "theirs"}, {"append": True, "run": "theirs"}])
def test_no_other_stored_option_is_taken_over(warehouse, given):
    store_options(warehouse, dict.fromkeys(NOT_COPIED, "stored"))
    (options,) = like.completed(warehouse._folder, given)
    assert "model" in options
    assert "stored" not in options.values()


def test_every_corpus_goes_to_the_new_run_whatever_model_is_stored_with_it(warehouse):
    store_options(warehouse, {}, {"model": "somewhere/mine"})
    _, second = like.completed(warehouse._folder, {"like": "theirs"})
    assert (second["run"], second["append"]) == ("bert", True)


def test_a_folder_of_stanza_models_must_be_given_again(warehouse):
    store_options(warehouse, {"stanza_dir": "their models"}, annotator="stanza")
    with pytest.raises(AttnwhError, match="Give it with --stanza-dir"):
        warehouse.ingest(like="theirs")
    for given in ({"stanza_dir": "my models"}, {"reset": ["stanza-dir"]}):
        (options,) = like.completed(warehouse._folder, {"like": "theirs"} | given)
        assert options.get("stanza_dir") == given.get("stanza_dir")


@pytest.mark.parametrize("stored", [{"measure": ["secret.csv"]}, {"mask": "secret.csv"}, {"lang": "../x"}])
def test_a_stored_option_names_no_file_to_read(warehouse, stored):
    store_options(warehouse, stored)
    with pytest.raises(AttnwhError, match="reads no file that a run names there"):
        warehouse.ingest(like="theirs")


@pytest.mark.parametrize(
    ("number", "message"),
    [
        ("(SELECT x FROM 'secret.csv')", "a measure reads no file"),
        ("(SELECT count(*) FROM glob('*'))", "a measure reads no file"),
        ("(SELECT count(*) FROM enable_logging(storage = 'file', storage_path = 'written'))", r"enable_logging\(\)"),
    ],
)
def test_a_stored_measure_reaches_only_its_shard(warehouse, number, message):
    store_options(warehouse, {"measure": [COUNTED.format(number)]})
    with pytest.raises(AttnwhError, match=message):
        warehouse.ingest(like="theirs")
    assert (Path("written").exists(), value(warehouse, "SELECT count(*) FROM runs")) == (False, 2)


def test_a_replay_takes_no_stored_setting_on_how_to_load_the_model(warehouse):
    run = warehouse._folder.run("theirs")
    stored = {"trust_remote_code": True, "device_map": "auto", "dtype": "float16"}
    change_run_row(run, settings=json.dumps(run.settings | stored))
    settings = replay.model_settings(warehouse._folder.run("theirs"), ReplaySettings())
    assert (settings.trust_remote_code, settings.device_map, settings.dtype) == (False, None, "float16")
