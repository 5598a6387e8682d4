"""How a run was made: the options of each of its ingests, which `runs.command` and `--like` are made from."""

import os
import re
import shlex
from pathlib import Path
from typing import Any

from attnwh.ingest.settings import IngestSettings
from attnwh.schema import Run
from attnwh.support import Row
from attnwh.support.settings import flag, recorded

Options = dict[str, Any]  # the keywords of `Warehouse.ingest`. A model or corpus that was in memory is not among them


def default_name(model: Any, random_init: bool, kind: str) -> str:
    source = getattr(model, "name_or_path", model) or type(model).__name__
    name = re.sub(r"[^A-Za-z0-9_.-]+", "-", Path(str(source)).resolve().name)
    name += "-random" * bool(random_init) + f"-{kind}" * (kind != "raw")
    return name if re.match("[A-Za-z]", name) else f"run-{name}"


def options_of(stages: IngestSettings, settings: Options, model: str, revision: str | None) -> Options:
    """The options that repeat an ingest, given the `settings` that its run records."""
    read, defaults, stanza = stages.corpus.read, recorded(stages, defaults=True), stages.corpus.annotate.stanza_dir
    options: Options = (
        {"model": model, "revision": revision} if isinstance(stages.model.model, str | os.PathLike) else {}
    )
    corpus = {} if read.in_memory else {"corpus": read.paths}  # as spelt, since documents may be named after them
    options |= settings | {"dtype": stages.model.dtype, "stanza_dir": stanza and str(stanza.expanduser().absolute())}
    options |= {"trust_remote_code": stages.model.trust_remote_code}
    return corpus | {key: value for key, value in options.items() if value and value != defaults.get(key)}


def ingests_of(run: Run) -> list[Row]:
    """A run's `ingests`. Release 1.0 kept none, so there they are made from what else it recorded."""
    if run.ingests:
        return run.ingests
    options = {"model": run.model, "revision": run.revision} | run.settings
    if not run.corpus.endswith(" in memory)"):
        options["corpus"] = [] if run.corpus == "demo" else run.corpus.split(" + ")
    kept = {key: value for key, value in options.items() if value or key == "corpus"}
    return [{"options": kept, "inputs": run.sequences + run.skipped, "corpus_hash": run.corpus_hash}]


def command(run: str, ingests: list[Row]) -> str | None:
    if not all({"model", "corpus"} <= each["options"].keys() for each in ingests):
        return None
    resets = [[key for key in ingests[0]["options"] if key not in each["options"]] for each in ingests]
    steps = [each["options"] | {"run": run, "append": n > 0, "reset": resets[n]} for n, each in enumerate(ingests)]
    return " && ".join(f"attnwh ingest {flags(step)}" for step in steps)


def flags(options: Options) -> str:
    """Options as they are typed in a shell."""
    words = []
    for key, given in sorted(options.items(), key=lambda item: (item[0] != "model", item[0] != "corpus")):
        for value in given if isinstance(given, list) else [given] * bool(given):
            words += [flag(key)] if value is True else [flag(key), str(value)]
    return shlex.join(words)
