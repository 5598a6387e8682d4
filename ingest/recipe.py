"""How a run was made: the options of each of its ingests, which `runs.command` and `--like` are made from."""

import os
import re
import shlex
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path
from typing import Any

from attnwh.ingest.corpus.settings import BUILTIN, ENGLISH
from attnwh.ingest.settings import IngestSettings
from attnwh.models import masks
from attnwh.schema import Run
from attnwh.support import AttnwhError, Row
from attnwh.support.settings import flag, recorded_defaults

Options = dict[str, Any]  # the keywords of `Warehouse.ingest`. A model or corpus that was in memory is not among them
PATH_SIGNS = re.compile(r"[/\\]|\.\.")


def default_name(model: Any, random_init: bool, kind: str, stack: str | None) -> str:
    source = getattr(model, "name_or_path", model) or type(model).__name__
    name = re.sub(r"[^A-Za-z0-9_.-]+", "-", Path(str(source)).resolve().name)
    name += f"-{stack}" * (stack in ("decoder", "cross"))
    name += "-random" * bool(random_init) + f"-{kind}" * (kind != "raw")
    return name if re.match("[A-Za-z]", name) else f"run-{name}"


def options_of(stages: IngestSettings, settings: Options, model: str, revision: str | None) -> Options:
    """The options that repeat an ingest, given the `settings` that its run records."""
    read, defaults, stanza = stages, recorded_defaults(IngestSettings), stages.stanza_dir
    options: Options = {"model": model, "revision": revision} if isinstance(stages.model, str | os.PathLike) else {}
    corpus = {} if read.in_memory else {"corpus": read.paths}  # as spelt, since documents may be named after them
    options |= settings | {"dtype": stages.dtype, "stanza_dir": stanza and str(stanza.expanduser().absolute())}
    options |= {"trust_remote_code": stages.trust_remote_code}
    return corpus | {key: value for key, value in options.items() if value and value != defaults.get(key)}


def ingests_of(run: Run) -> list[Row]:
    """A run's `ingests`. Release 1.0 kept none, so there they are made from what else it recorded."""
    if run.ingests:
        return run.ingests
    options = {"model": run.model, "revision": run.revision} | run.settings
    if options.get("lang") == ENGLISH:  # which was its default
        del options["lang"]
    if not run.corpus.endswith(" in memory)"):
        options["corpus"] = [] if run.corpus == "demo" else run.corpus.split(" + ")
    kept = {key: value for key, value in options.items() if value or key == "corpus"}
    return [{"options": kept, "inputs": run.sequences + run.skipped, "corpus_hash": run.corpus_hash}]


def refuse_paths(run: str, options: Options) -> None:
    """Refuse stored options that would be read as files. A run holds a measure's text and a mask's heads themselves."""
    is_path: dict[str, Callable[[str], object]] = {
        "measure": lambda text: os.path.isfile(os.path.expanduser(text)),  # noqa: PTH111, PTH113, as it may be long
        "mask": lambda heads: not masks.LIST.fullmatch(heads),
        "lang": PATH_SIGNS.search,  # which names a folder of Stanza's
        "target_lang": PATH_SIGNS.search,
    }
    for name, check in is_path.items():
        stored = options.get(name) or []
        for value in stored if isinstance(stored, list) else [stored]:
            if not isinstance(value, str) or check(value):
                raise AttnwhError(
                    f"Run {run!r} has {flag(name)} {value!r}, and attnwh reads no file that a run names there. "
                    f"Give {flag(name)} yourself."
                )


def steps(ingests: list[Row], home: Path, here: Path) -> list[Options]:
    """Each ingest's options, for carrying it out again in the folder `here`. `home` is the catalog's folder.

    Where there are several, a file may have grown between them, and so each is limited to what it read.
    """
    found = []
    for each in ingests:
        options, there = dict(each["options"]), (home / each["folder"]).resolve() if "folder" in each else here
        if there != here and "corpus" in options:
            paths = options["corpus"]
            options["corpus"] = [p if p == "-" or p.startswith((BUILTIN, "~")) else str(there / p) for p in paths]
        found.append(options | ({"limit": each["inputs"]} if len(ingests) > 1 else {}))
    return found


def command(run: str, ingests: list[Row], home: Path) -> str | None:
    """What repeats a run, in the folder of its first ingest."""
    every = steps(ingests, home, (home / ingests[0].get("folder", ".")).resolve())
    if not all({"model", "corpus"} <= options.keys() for options in every):
        return None
    # An append takes over the options of the ingest before it, so those that it did not have are reset.
    rest = (
        after | {"append": True, "reset": sorted(before.keys() - after.keys())} for before, after in pairwise(every)
    )
    return " && ".join(f"attnwh ingest {flags(options | {'run': run})}" for options in (every[0], *rest))


def flags(options: Options) -> str:
    """Options as they are typed in a shell."""
    words = []
    for key, given in sorted(options.items(), key=lambda item: (item[0] != "model", item[0] != "corpus", item[0])):
        for value in given if isinstance(given, list) else [given] * bool(given):
            words += [flag(key)] if value is True else [flag(key), str(value)]
    return shlex.join(words)
