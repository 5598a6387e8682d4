"""Several checkpoints in one command: which they are, and the series, step and run name of each."""

import glob
import json
import os
import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeGuard

from attnwh.ingest import recipe
from attnwh.ingest.recipe import Options
from attnwh.ingest.settings import PublishSettings
from attnwh.models.settings import ALIASES, is_checkpoint_folder
from attnwh.schema import Folder
from attnwh.schema.folder import check_run_name
from attnwh.schema.series import runs_of, steps_by_run
from attnwh.support import AttnwhError, note
from attnwh.support.settings import flag
from attnwh.support.validation import explained

# A number is a step only if the name says so. The numbers in gpt2, pythia-70m and seed-1 are not steps.
STEP_IN_NAME = re.compile(
    r"(?:^(?=\d+$)|(?<![a-z])(?:checkpoint|ckpt|steps?|iter|iteration)[-_=]?)(\d{1,15})(k?)(?![a-z\d]|\.\d)",
    re.IGNORECASE,
)
TRAINER_STATE = "trainer_state.json"


@dataclass(frozen=True)
class Checkpoint:
    model: Any
    revision: str | None
    step: int | None

    @classmethod
    def of(cls, model: Any, revision: Any) -> "Checkpoint":
        if revision is not None:
            return cls(model, str(revision), step_in_name(str(revision)))
        if not _is_name(model):
            return cls(model, None, None)
        path = Path(model).expanduser()
        step = _trainers_step(path / TRAINER_STATE)
        return cls(model, None, step_in_name(path.name) if step is None else step)

    @property
    def origin(self) -> str | None:
        """The model of a revision, or the folder above a checkpoint. None if --like is to give the model."""
        if not _is_name(self.model):
            return None
        if self.revision:
            return ALIASES.get(self.model, self.model) if isinstance(self.model, str) else str(self.model)
        path = Path(self.model).expanduser()
        return str((path.resolve() if path.exists() else path).parent)

    def __str__(self) -> str:
        return self.revision or (os.fspath(self.model) if _is_name(self.model) else type(self.model).__name__)


def step_in_name(name: str) -> int | None:
    """Return the step in a name such as checkpoint-500, step10k or 500. A name with two steps has none."""
    found = STEP_IN_NAME.findall(name)
    if len(found) != 1:
        return None
    number, thousands = found[0]
    return int(number) * (1000 if thousands else 1)


def _trainers_step(state: Path) -> int | None:
    if not os.path.isfile(state):  # noqa: PTH113, as a hub name may be too long for a path
        return None
    try:
        return int(json.loads(state.read_bytes())["global_step"])
    except (ValueError, KeyError, TypeError):
        raise AttnwhError(f"{state} has no global_step. Restore it, or delete it to go by the folder's name.") from None


def _is_name(model: object) -> TypeGuard[str | os.PathLike[str]]:
    """Whether a model is given by its name or its folder, and is not one in memory."""
    return isinstance(model, str | os.PathLike)


def for_each_checkpoint(folder: Folder, given: Options) -> list[Options]:
    """Return the options of each run that an ingest asks for: in order of step, with the stored ones first."""
    with explained(flag):
        asked = PublishSettings(**{name: given[name] for name in ("series", "step") if given.get(name) is not None})
    if asked.series and given.get("append") and given.get("model") is None and not given.get("run"):
        return [given | {"run": run, "series": None} for run in runs_of(folder, asked.series)]
    patterns, revisions = _listed(given, "model"), _listed(given, "revision")
    if not all(isinstance(revision, str | int | None) for revision in revisions):
        raise AttnwhError("--revision should be a text, such as step512, or a list of those.")
    if len(patterns) > 1 and revisions != [None]:
        raise AttnwhError("--revision belongs to one model. Give one --model, or leave out --revision.")
    models = [model for pattern in patterns for model in _matching(pattern)]
    is_several = len(models) > 1 or len(revisions) > 1 or _is_glob(patterns[0])
    if not (is_several or asked.series):
        return [_with_checkpoint(given, models[0], revisions[0])]
    if is_several and (given.get("run") or asked.step is not None):
        raise AttnwhError(
            "--run and --step are for a single checkpoint, and these are several. Name their runs with --series."
        )

    checkpoints = [Checkpoint.of(model, revision) for model in models for revision in revisions]
    if asked.step is not None:
        checkpoints = [Checkpoint(models[0], revisions[0], asked.step)]
    return _named_runs(folder, checkpoints, asked.series, given)


def _named_runs(
    folder: Folder, checkpoints: list[Checkpoint], asked_series: str | None, given: Options
) -> list[Options]:
    """Return the options of each checkpoint's run, with its name, series and step."""
    checkpoints = sorted(checkpoints, key=lambda each: (each.step is None, each.step or 0))
    # Unless a series is asked for, a model that has neither a step nor a revision is a run by itself.
    members = [each for each in checkpoints if asked_series or each.revision or each.step is not None]
    series = asked_series or (_default_series(folder, members, given) if members else None)
    if series:
        check_run_name(series, "--series")
    without_step = [str(each) for each in members if each.step is None]
    if without_step:
        note(
            f"No step is known for {', '.join(without_step)}, so `runs.step` is NULL there. "
            f"To give one, ingest that checkpoint alone, with --series {series} --step N."
        )
    stored = {step: run for run, step in steps_by_run(folder, series).items() if step is not None} if series else {}
    # The stored steps go first. If they show that this is another training, no new one has then been added.
    checkpoints.sort(key=lambda each: each.step not in stored)
    runs = []
    for each in checkpoints:
        its_series = series if each in members else None
        place = {"run": _run_name(each, its_series, stored, given), "series": its_series, "step": each.step}
        runs.append(_with_checkpoint(given, each.model, each.revision) | place)
    _refuse_shared_names(checkpoints, [str(options["run"]) for options in runs])
    return runs


def _listed(given: Options, option: str) -> list[Any]:
    value = given.get(option)
    values = list(value) if isinstance(value, list | tuple) else [value]
    if not values or any(isinstance(each, str) and not each for each in values):
        raise AttnwhError(f"{flag(option)} is empty. Give it a value, or leave it out.")
    return values


def _with_checkpoint(given: Options, model: Any, revision: Any) -> Options:
    """Put in one model and one revision. An option that was not given stays out, so that --like can supply it."""
    return given | {name: value for name, value in {"model": model, "revision": revision}.items() if name in given}


def _is_glob(model: object) -> bool:
    if not _is_name(model):
        return False
    return bool(re.search(r"[*?[]", os.fspath(model))) and not os.path.lexists(Path(model).expanduser())


def _matching(pattern: Any) -> list[Any]:
    """Return the checkpoints that a glob matches, or else the model itself."""
    if not _is_glob(pattern):
        return [pattern]
    matches = sorted(glob.glob(str(Path(pattern).expanduser())))  # noqa: PTH207
    folders = [Path(match) for match in matches if Path(match).is_dir()]
    found = [folder for folder in folders if is_checkpoint_folder(folder)]
    if not found:
        raise AttnwhError(f"--model {pattern} matches no folder with a config.json. Check the glob.")
    others = [str(folder) for folder in folders if folder not in found]
    if others:
        note(f"These folders have no config.json, and are left out: {', '.join(others)}.")
    return found


def _default_series(folder: Folder, checkpoints: list[Checkpoint], given: Options) -> str:
    """Name a series after where its checkpoints come from. Two trainings must not get into one series by this."""
    origin, *others = dict.fromkeys(each.origin or str(given.get("like")) for each in checkpoints)
    if others:
        raise AttnwhError(
            f"The checkpoints are in both {origin} and {others[0]}. Ingest each training by itself or, if they are "
            "one, name its --series."
        )
    series = recipe.default_name_with(origin, given)
    stored = steps_by_run(folder, series)
    models = (folder.run(run).model for run in stored)
    if stored and checkpoints[0].origin and not any(origin in (model, str(Path(model).parent)) for model in models):
        raise AttnwhError(
            f"There is a series {series!r} whose checkpoints are not from {origin}. Give these another --series or, "
            f"if they are of the same training, --series {series}."
        )
    return series


def _run_name(checkpoint: Checkpoint, series: str | None, stored: dict[int, str], given: Options) -> str:
    """Name a checkpoint's run. A step that the series has `stored` keeps its run, even if that was renamed."""
    step, asked = checkpoint.step, given.get("run")
    if step is not None and step in stored:
        if asked and asked != stored[step]:
            raise AttnwhError(f"Step {step} of series {series!r} is run {stored[step]!r}. Choose another --series.")
        return stored[step]
    if asked or step is not None:
        return str(asked or f"{series}-{step}")
    model = checkpoint.revision or (given.get("like") if checkpoint.model is None else checkpoint.model)
    return f"{series}-{recipe.plain_name(model)}" if series else recipe.default_name_with(model, given)


def _refuse_shared_names(checkpoints: list[Checkpoint], names: list[str]) -> None:
    ((name, count),) = Counter(name.lower() for name in names).most_common(1)
    if count == 1:
        return
    first, second, *_ = (each for each, own in zip(checkpoints, names, strict=True) if own.lower() == name)
    if first.step is not None:
        raise AttnwhError(
            f"{first} and {second} both have step {first.step}. Ingest each training with a --series of its own."
        )
    raise AttnwhError(f"{first} and {second} would both be run {name!r}. Ingest them one by one, each with a --run.")
