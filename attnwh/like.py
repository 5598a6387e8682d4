"""`--like` and `--append`: an ingest takes from a stored run whatever options it is not given."""

from pathlib import Path

from more_itertools import always_iterable

from attnwh.ingest import recipe
from attnwh.ingest.corpus.formats.values import key
from attnwh.ingest.corpus.settings import BUILTIN
from attnwh.ingest.recipe import Options
from attnwh.operation import Named
from attnwh.options import Ingest
from attnwh.schema import Folder
from attnwh.support import AttnwhError, Row, note, unknown

ONCE = ("limit", "sample")  # which say how much of one corpus to take, and so are not passed on to an --append


def completed(folder: Folder, given: Options) -> list[Options]:
    """The options of each ingest to carry out. There are several if the run to be like has had corpora appended."""
    given = {name: value for name, value in given.items() if value is not None or name not in ("model", "run")}
    appends = bool(given.get("append"))
    if (source := given.get("like") or (appends and _appended_to(folder, given))) in (None, False):
        return [given]
    run = folder.run(str(source))
    ingests = [_located(folder, each) for each in recipe.ingests_of(run)]
    if appends:
        ingests = [ingests[0] | {name: value for name, value in ingests[-1].items() if name == "corpus"}]
        given = {"run": run.name} | given
    unwanted = {*given, *_reset(given), "trust_remote_code", *ONCE * appends, *["revision"] * ("model" in given)}
    steps: list[Options] = []
    for options in ingests[:1] if "corpus" in given else ingests:
        if "corpus" not in unwanted and "-" in options.get("corpus", "-"):
            raise AttnwhError(f"Run {run.name!r} was not read from files. Give --corpus again.")
        if "model" not in given and "model" not in options:
            raise AttnwhError(f"The model of run {run.name!r} was in memory. Give --model.")
        taken = {
            name: value
            for name, value in options.items()
            if name not in unwanted and name in Ingest.__pydantic_fields__
        }
        if not appends and (listed := recipe.flags(taken)):
            note(f"As in run {run.name}: {listed}")
        taken |= {"corpus": list(map(Named, taken["corpus"]))} if taken.get("corpus") else {"corpus": None}
        steps.append(taken | given | ({"append": True, "replace": False} if steps else {}))
    return steps


def _located(folder: Folder, ingest: Row) -> Options:
    """An ingest's options, with paths that lead to its corpus from here."""
    options: Options = ingest["options"]
    there = (folder.catalog.parent / ingest["folder"]).resolve() if "folder" in ingest else Path.cwd()
    if there == Path.cwd() or "corpus" not in options:
        return options
    return options | {
        "corpus": [p if p == "-" or p.startswith((BUILTIN, "~")) else str(there / p) for p in options["corpus"]]
    }


def _appended_to(folder: Folder, given: Options) -> str | None:
    """The run that is to grow. If there is none yet, a model starts it."""
    name = given.get("run")
    if "model" in given:
        name = name or recipe.default_name(given["model"], given.get("random_init", False), given.get("kind") or "raw")
    return name if name in folder.run_names() or "model" not in given else None


def _reset(given: Options) -> list[str]:
    names = [key(str(name).lstrip("-")) for name in always_iterable(given.get("reset"))]
    for name in set(names) - Ingest.__pydantic_fields__.keys():
        raise unknown("option for --reset named", name, Ingest.__pydantic_fields__, "ingest --help")
    return names
