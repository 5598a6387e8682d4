"""`--like` and `--append`: an ingest takes from a stored run whatever options it is not given."""

import textwrap
from pathlib import Path

from attnwh.ingest import recipe
from attnwh.ingest.corpus.formats.values import key
from attnwh.ingest.recipe import Options
from attnwh.ingest.settings import PublishSettings
from attnwh.operation import Named, explained
from attnwh.options import Ingest
from attnwh.schema import Folder
from attnwh.support import AttnwhError, note, unknown
from attnwh.support.settings import flag

ONCE = ("limit", "sample")  # which say how much of one corpus to take, and so are not passed on to an --append


def completed(folder: Folder, given: Options) -> list[Options]:
    """The options of each ingest to carry out. There are several if the run to be like has had corpora appended."""
    given = {name: value for name, value in given.items() if value is not None or name not in ("model", "run")}
    with explained(flag):
        asked = PublishSettings(**{name: given[name] for name in ("like", "append", "reset") if given.get(name)})
    if not (source := asked.like or (asked.append and _appended_to(folder, given))):
        return [given]
    run = folder.run(str(source))
    ingests = recipe.steps(recipe.ingests_of(run), folder.catalog.parent, Path.cwd())
    if asked.append:
        ingests, given = ingests[-1:], {"run": run.name} | given
    elif "corpus" in given:
        ingests = recipe.steps(recipe.ingests_of(run)[:1], folder.catalog.parent, Path.cwd())
    elif len(ingests) > 1:
        _check_several(run.name, ingests, given)
    unwanted = {*given, *_reset(asked), "trust_remote_code", *ONCE * asked.append, *["revision"] * ("model" in given)}
    steps: list[Options] = []
    for options in ingests:
        if "corpus" not in unwanted and "-" in options.get("corpus", "-"):
            raise AttnwhError(f"Run {run.name!r} was not read from files. Give --corpus again.")
        if "model" not in given and "model" not in options:
            raise AttnwhError(f"The model of run {run.name!r} was in memory. Give --model.")
        taken = {
            name: value
            for name, value in options.items()
            if name not in unwanted and name in Ingest.__pydantic_fields__
        }
        note(f"As in run {run.name}, unless --reset: {textwrap.shorten(recipe.flags(taken), 500) or 'the defaults'}")
        taken |= {"corpus": list(map(Named, taken["corpus"]))} if taken.get("corpus") else {"corpus": None}
        steps.append(taken | given | ({"append": True} if steps else {}))
    return steps


def _check_several(run: str, ingests: list[Options], given: Options) -> None:
    """Refuse what would go wrong when a run's corpora are ingested in turn, each being published before the next."""
    reseeded = given.get("random_init") and len({options.get("seed") for options in ingests}) > 1
    for name in ("replace", "limit", "sample", "seed", *["random_init"] * bool(reseeded)):
        if given.get(name):
            remedy = "Choose a new --run, and drop the old one afterwards" if name == "replace" else "Give one --corpus"
            raise AttnwhError(
                f"Run {run!r} has {len(ingests)} corpora, which --like ingests in turn, "
                f"so it cannot take {flag(name)}. {remedy}."
            )


def _appended_to(folder: Folder, given: Options) -> str | None:
    """The run that is to grow. If there is none yet, a model starts it."""
    name = given.get("run")
    if "model" in given:
        traits = given.get("random_init", False), given.get("kind") or "raw", given.get("stack")
        name = name or recipe.default_name(given["model"], *traits)
    return name if name in folder.run_names() or "model" not in given else None


def _reset(asked: PublishSettings) -> list[str]:
    names = [key(name.lstrip("-")) for name in asked.reset]
    for name in set(names) - Ingest.__pydantic_fields__.keys():
        raise unknown("option for --reset named", name, Ingest.__pydantic_fields__, "ingest --help")
    return names
