"""The names of the results that depend on a second run. Repeating a command replaces the result of the same name.

These names are stored, so they must never change. They contain the second run's name, and so follow when it is renamed.
"""

import re
from collections.abc import Mapping, Sequence

import pyarrow.parquet as pq

from attnwh.schema.dependencies import StoredResult, table_files
from attnwh.schema.heads import Head
from attnwh.schema.result_store.writing import digest
from attnwh.schema.results.interventions import ABLATION_SEQUENCES, PATCHING_SEQUENCES
from attnwh.support import Row

ABLATION_KEYS = ("method", "metric", "corrupt_run", "block", "scale", "kept")
PATCH_KEYS = ("corrupt_run", "part", "method", "direction", "span", "metric")
PATCHED = re.compile(r"(\d+)-(\d+)|mlp (\d+)")


def change(base_run: str) -> str:
    return f"change.{base_run}"


def match(base_run: str) -> str:
    return f"match.{base_run}"


def parse(weights_from: str | None) -> str:
    return f"parse.from.{weights_from}" if weights_from else "parse"


def transferred_probe(weights_from: str) -> str:
    """The name in `parse_probe` of the probe that was trained on another run."""
    return f"attention from {weights_from}"


def circuit(corrupt_run: str, metric: str) -> str:
    return f"circuit.{digest(repr((corrupt_run, metric)))}"


def ablation(removed: str | None, given: Row) -> str:
    """`removed` is None if each head is removed in turn. A plain ablation replaces one that has another --method."""
    keys = {name: given[name] for name in ABLATION_KEYS}
    if keys["metric"] != "margin" or keys["corrupt_run"] or keys["block"] or keys["kept"]:
        return f"ablation.{digest(repr((removed, keys)))}"
    return f"ablation.{digest(removed)}" if removed else "ablation"


def patching(given: Row, sets: Sequence[list[Head]], together: bool, asked: int) -> str:
    """`sets` has the heads of each patch, with 0 for an MLP. `asked` is the number of pairs."""
    keys = {name: given[name] for name in PATCH_KEYS if (name, given[name]) != ("metric", "margin")}
    return f"patching.{digest(repr((keys, sets, together, asked)))}"


def after_renaming(result: StoredResult, new_names: Mapping[str, str]) -> str:
    """Return the name that a stored result's command would give it, if some runs had new names."""
    analysis, settings = result.home.name.partition(".")[0], result.settings
    if analysis in ("change", "match") and settings["base_run"] in new_names:
        return (change if analysis == "change" else match)(new_names[settings["base_run"]])
    if analysis == "parse" and settings.get("weights_from") in new_names:
        return parse(new_names[settings["weights_from"]])
    if settings.get("corrupt_run") not in new_names:
        return result.home.name
    corrupt_run = new_names[settings["corrupt_run"]]
    if analysis == "circuit":
        return circuit(corrupt_run, settings["metric"])
    # Every part of an ablation or a patch has all of its heads, so the first will do.
    table = ABLATION_SEQUENCES if analysis == "ablation" else PATCHING_SEQUENCES
    stored = pq.ParquetFile(table_files(result.home, table)[0]).read()
    (first,) = stored.slice(0, 1).to_pylist()
    if not first.get("corrupt_run"):  # --method zero does not use it
        return result.home.name
    keys = {"metric": "margin"} | first | {"corrupt_run": corrupt_run}  # Release 2.0 stored no metric.
    if analysis == "ablation":
        return ablation(first["removed"] if first["layer"] is None else None, keys)
    sets = [_heads_in(patched) for patched in stored["patched"].unique().to_pylist()]
    return patching(keys, sets, settings["together"], first["asked"])


def _heads_in(patched: str) -> list[Head]:
    return [(int(layer or mlp), int(head or 0)) for layer, head, mlp in PATCHED.findall(patched)]
