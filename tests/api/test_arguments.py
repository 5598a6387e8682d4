"""What the Python API makes of its arguments."""

import inspect
import json
import pydoc

import numpy as np
import pytest
import torch
from helpers import files_of, tuples, value

import attnwh
from attnwh import AttnwhError, Warehouse
from attnwh.analyses import Analyses
from attnwh.ingest.settings import IngestSettings
from attnwh.operation import validated
from attnwh.support.settings import recorded


def settings_of(warehouse):
    return json.loads(value(warehouse, "SELECT settings FROM runs"))


def test_no_does_not_replace(warehouse, tiny):
    warehouse.ingest(tiny("bert"), limit=1)
    for no in ("no", "false", "0", 0, None, np.False_):
        with pytest.raises(AttnwhError, match="--replace"):
            warehouse.ingest(tiny("bert"), limit=2, replace=no)
    assert warehouse.ingest(tiny("bert"), limit=2, replace="yes").sequences == 2


def test_a_value_is_one_setting_however_it_is_typed(warehouse, tiny):
    plain = {"limit": 2, "seed": 3, "layers": "2", "min_weight": 0.1, "pair": True, "keep": ["a"], "pool": "first"}
    odd = {"limit": np.int64(2), "seed": "3", "layers": np.int32(2), "min_weight": np.float64(0.1), "pair": np.True_}
    warehouse.ingest(tiny("bert"), **odd, keep="a", pool=np.str_("first"))
    assert {name: settings_of(warehouse)[name] for name in plain} == plain
    assert tuples(warehouse, "SELECT layer, count(*) FROM heads GROUP BY layer") == [(2, 4)]
    assert not warehouse.ingest(tiny("bert"), **plain).written


def test_numpy_numbers_are_parameters(shared):
    listed = shared.sql("SELECT ? AS n, ? AS x, ? AS l", (np.int64(2), np.float32(0.5), [np.int8(1)]))
    assert listed.rows() == [{"n": 2, "x": 0.5, "l": [1]}]
    assert shared.sql("SELECT $b AS b", {"b": np.True_}).rows() == [{"b": True}]


def test_the_recorded_settings_are_those_of_release_1_0(format_1, warehouse):
    stored = json.loads(value(warehouse, "SELECT settings FROM runs WHERE run = 'bert'"))
    assert stored.pop("lang") == "en"  # whose default is now to detect it
    assert stored.items() <= recorded(IngestSettings("any")).items()


@pytest.mark.parametrize(
    ("method", "arguments", "message"),
    [
        ("ingest", {}, "--model is missing"),
        ("ingest", {"model": "m", "limt": 1}, "Did you mean 'limit'"),
        ("ingest", {"model": "m", "limit": 1.5}, "--limit must be a whole number"),
        ("ingest", {"model": "m", "limit": 10**20}, "--limit must be at most"),
        ("ingest", {"model": "m", "replace": "perhaps"}, "--replace should be a valid boolean, not 'perhaps'"),
        ("ingest", {"model": "m", "min_weight": float("nan")}, "--min-weight"),
        ("ingest", {"model": "m", "kind": "rough"}, "--kind must be one of .*, not 'rough'"),
        ("ingest", {"model": "m", "workers": 2, "scheduler": "x"}, "Give --workers or --scheduler"),
        ("ingest", {"model": "m", "min_words": 3, "max_words": 2}, "Swap them"),
        ("ingest", {"model": "m", "kind": "rollout", "heads": 1}, "merges each layer's heads"),
        ("ingest", {"model": "m", "kind": "effective", "dtype": "float16"}, "rounding noise"),
        ("ingest", {"model": "m", "no_attention": True, "top_k": 2}, "no weights to choose from"),
        ("ingest", {"model": "m", "generate": 2, "feed": "words"}, "continues the whole text"),
        ("ingest", {"model": "m", "min_words": 2.5}, "--min-words must be a whole number, not 2.5"),
        ("ingest", {"model": "m", "max_words": np.float64(3.25)}, "--max-words must be a whole number, not 3.25"),
        ("ingest", {"model": "m", "mask": False}, "--mask cannot be False.*None for its default"),
        ("ingest", {"model": "m", "heads": []}, r"--heads must be a string, not \[\]"),
        ("ingest", {"model": "m", "heads": ""}, "--heads is empty"),
        ("ingest", {"model": "m", "pair": ""}, "--pair is empty"),
        ("ingest", {"model": "m", "device": torch.device("cpu")}, "--device must be a string"),
        ("prune", {"run": "r", "save_mask": "m.json", "remove": False}, "--remove cannot be False"),
        ("ablate", {"run": "r", "model": torch.nn.Identity(), "workers": 2}, "Workers load the model"),
        ("finetune", {"model": "m", "output": "o", "dtype": "float16"}, "half precision"),
        ("matrix", {"run": "r", "seq": "first"}, "seq should be a valid integer"),
        ("sql", {"query": None}, "query is missing"),
    ],
)
def test_a_wrong_value_is_named_before_any_work(warehouse, tmp_path, method, arguments, message):
    with pytest.raises(AttnwhError, match=message):
        getattr(warehouse, method)(**arguments)
    assert files_of(tmp_path) == {}


METHODS = {
    name: method
    for owner in (Warehouse, Analyses)
    for name, method in vars(owner).items()
    if callable(method) and not name.startswith("_") and len(inspect.signature(method).parameters) > 1
}
ANYTHING = {"model", "tokenizer", "corpus", "validation", "filter_model", "embeddings"}  # each is checked by its user


@pytest.mark.parametrize("name", METHODS)
def test_every_argument_of_every_method_is_checked(shared, name):
    sound = {"run": "bert", "base_run": "tuned", "seq": 0, "query": "SELECT 1", "relation": "runs", "output": "out"}
    sound |= {"model": "bert", "spans": "s.csv", "corrupt_run": "tuned", "name": "n", "metric": "entropy"}
    sound |= {"to": "other.duckdb", "old": "bert", "new": "b"}
    method = getattr(shared if name in vars(Warehouse) else shared.analyze, name)
    parameters = inspect.signature(method).parameters
    needed = {key: sound[key] for key, parameter in parameters.items() if parameter.default is parameter.empty}
    for key in parameters.keys() - ANYTHING:
        with pytest.raises(AttnwhError, match=f"(?i){key.replace('_', '.')}|Give -o"):
            method(**needed | {key: object()})


def test_a_warehouse_needs_a_path():
    with pytest.raises(AttnwhError, match="path"):
        attnwh.open(["w.duckdb"])


def test_none_is_the_default_of_every_option():
    defaults = IngestSettings("any")
    assert validated(IngestSettings, dict.fromkeys(vars(defaults)) | {"model": "any"}) == defaults
    assert defaults.annotator == "stanza"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [({"corpus": []}, "gives no sequences"), ({"layers": 0}, "layers 1 to 3"), ({"heads": 0}, "heads 1-1 to 3-4")],
)
def test_zero_and_an_empty_list_do_not_mean_everything(warehouse, tiny, arguments, message):
    with pytest.raises(AttnwhError, match=message):
        warehouse.ingest(tiny("bert"), limit=1, **arguments)


def test_help_lists_every_keyword():
    text = pydoc.render_doc(Warehouse.ingest, renderer=pydoc.plaintext)
    for name, field in IngestSettings.__pydantic_fields__.items():
        assert name in inspect.signature(Warehouse.ingest).parameters
        assert f"{name}: {field.description}" in text
