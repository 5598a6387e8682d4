"""`--like` and `--append`: an ingest takes the model's and data's options that it is not given from a stored run."""

import textwrap
from pathlib import Path

from attnwh.ingest import recipe
from attnwh.ingest.corpus.formats.values import field_key
from attnwh.ingest.recipe import Options
from attnwh.ingest.settings import IngestSettings, PublishSettings
from attnwh.operation import TypedPath
from attnwh.schema import Folder, Run
from attnwh.support import AttnwhError, note, unknown
from attnwh.support.settings import flag
from attnwh.support.validation import explained

# All that is taken over. A run may come from someone else, so nothing here says what to write, where the work is done,
# or whose code to run.
TAKEN_OVER = (
    *("model", "revision", "dtype", "random_init", "seed", "stack", "mask"),
    *("corpus", "input_format", "encoding", "sheet", "no_header", "unit", "window", "length", "template", "as_chat"),
    *("text_column", "pair_column", "target_column", "label_column", "id_column", "doc_column"),
    *("answer_column", "foil_column", "no_space", "answer_ids", "unequal_answers", "label_map"),
    *("pair", "min_words", "max_words", "sample", "limit", "annotator", "keep", "lang", "target_lang"),
    *("max_tokens", "feed", "level", "too_long", "no_bos", "date", "markers", "prefix", "generate"),
    *("from_span", "from_last", "pool", "kind", "layers", "heads", "measure"),
    *("no_attention", "min_weight", "top_k", "precision"),
)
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
    unwanted = {*given, *_reset(asked), *ONCE * asked.append, *["revision"] * ("model" in given)}
    steps: list[Options] = []
    for options in ingests:
        if "corpus" not in unwanted and "-" in options.get("corpus", "-"):
            raise AttnwhError(f"Run {run.name!r} was not read from files. Give --corpus again.")
        if "model" not in given and "model" not in options:
            raise AttnwhError(f"The model of run {run.name!r} was in memory. Give --model.")
        offered = {name: value for name, value in options.items() if name not in unwanted}
        taken = {name: value for name, value in offered.items() if name in TAKEN_OVER}
        recipe.refuse_paths(run.name, taken)
        _check_stanza_dir(run, offered, given)
        if left := [flag(name) for name in offered if name not in taken and name in IngestSettings.__pydantic_fields__]:
            note(f"Never taken over from a run: {', '.join(left)}.")
        note(f"As in run {run.name}, unless --reset: {textwrap.shorten(recipe.flags(taken), 500) or 'the defaults'}")
        taken |= {"corpus": list(map(TypedPath, taken["corpus"]))} if taken.get("corpus") else {"corpus": None}
        # Every later corpus goes to the run that the first one makes, whatever model is stored with it.
        steps.append(taken | given | ({"append": True, "run": _name_of(steps[0])} if steps else {}))
    return steps


def _check_stanza_dir(run: Run, offered: Options, given: Options) -> None:
    """Stanza unpickles the files in its folder, and downloads into it. Its usual models would give other words."""
    if offered.get("stanza_dir") and run.annotator == "stanza" and given.get("annotator") != "none":
        raise AttnwhError(
            f"Run {run.name!r} was annotated with the models in {offered['stanza_dir']}, and that folder is not taken "
            "over. Give it with --stanza-dir or, for Stanza's usual models, give --reset stanza-dir."
        )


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
    name = _name_of(given) if "model" in given else given.get("run")
    return name if name in folder.run_names() or "model" not in given else None


def _name_of(options: Options) -> str:
    """The name of the run that an ingest with these options writes."""
    traits = options.get("random_init", False), options.get("kind") or "raw", options.get("stack")
    return str(options.get("run") or recipe.default_name(options["model"], *traits))


def _reset(asked: PublishSettings) -> list[str]:
    names = [field_key(name.lstrip("-")) for name in asked.reset]
    for name in set(names) - IngestSettings.__pydantic_fields__.keys():
        raise unknown("option for --reset named", name, IngestSettings.__pydantic_fields__, "ingest --help")
    return names
