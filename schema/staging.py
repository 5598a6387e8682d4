"""Staging, publishing, replacing and dropping. Whenever a process dies, a query sees all of a run or none.

.staging/KEY/plan.json   what is being written, and where it will be published
.staging/KEY/ID/         the folder itself, marked by an empty file `id-ID`
.staging/KEY/old/        what it replaces, between the two renames of a swap that is not atomic
.dropped/ID              the id of a run that is being dropped or replaced, until the results that rest on it have gone
"""

import glob
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from attnwh.schema import dependencies
from attnwh.schema.containment import is_id, stays_inside
from attnwh.schema.folder import FORMAT, Folder, check_run_name, current_id
from attnwh.schema.part import PARTS, Part
from attnwh.support import AttnwhError, files, note
from attnwh.support.files import Busy

DROPPED = ".dropped"


@dataclass(frozen=True)
class Stage:
    """A folder that is being written, out of every query's sight."""

    folder: Folder
    place: Path
    id: str
    target: Path
    needs: list[str]  # for a result, the id of each run that it rests on

    @classmethod
    def open(
        cls, folder: Folder, key: str, target: Path, identity: Mapping[str, Any], needs: Sequence[str] = ()
    ) -> "Stage":
        """Resume what `key` left unfinished if it has this identity, else start afresh. Hold `key`'s lock."""
        place = folder.staging / key.lower()
        plan = unfinished(folder, key)
        wanted = {"target": target.relative_to(folder.path).as_posix(), "identity": identity, "needs": list(needs)}
        if plan is None or plan | wanted != plan:
            plan = {"id": files.unique_id(), **wanted}
            files.remove(place)
            (place / plan["id"] / "manifest").mkdir(parents=True)
            for marker in (f"id-{plan['id']}", *(f"needs-{id}" for id in needs)):
                (place / plan["id"] / marker).touch()
            files.write_json(place / "plan.json", plan)
        files.remove(place / "scratch")
        (place / "scratch").mkdir(exist_ok=True)
        return cls(folder, place, plan["id"], target, list(needs))

    @property
    def path(self) -> Path:
        return self.place / self.id

    @property
    def started(self) -> int:
        """When the first attempt at it began, in nanoseconds from 1970."""
        return (self.path / f"id-{self.id}").stat().st_mtime_ns

    def part(self, name: str) -> Part:
        return Part(self.path, self.place / "scratch", self.id, name, self.needs)

    def rows(self, table: str) -> int:
        """How many rows of a table the finished parts hold."""
        manifests = (files.read_json(path) for path in self.path.glob("manifest/*.json"))
        return sum(f["rows"] for m in manifests for name, f in m.items() if name.startswith(f"{table}/"))

    def publish(self, prepare: Callable[[], None] = lambda: None) -> None:
        """Put the folder in its place. Nothing else is published or dropped between `prepare` and that."""
        parts = sorted(path.name for path in self.path.glob("manifest/*.json"))
        files.write_json(self.path / PARTS, parts, self.place / "scratch")
        complete_swaps(self.folder)
        with self.folder.lock("publish"):
            prepare()
            self.folder.record_format(FORMAT)
            if not self.needs:  # a run, which may take another's place
                _record_dropping(self.folder, self.target)
            self.target.parent.mkdir(exist_ok=True)
            files.publish(self.path, self.target, aside=self.place / "old")
        discard(self.place)
        sweep(self.folder)


def unfinished(folder: Folder, key: str) -> dict[str, Any] | None:
    """The plan of the stage that `key` left unpublished, if any."""
    place = folder.staging / key.lower()
    with suppress(FileNotFoundError, AttnwhError):
        plan: dict[str, Any] = files.read_json(place / "plan.json")
        if not (isinstance(plan, dict) and is_id(plan.get("id")) and stays_inside(plan.get("target"))):
            return None
        if (place / plan["id"] / f"id-{plan['id']}").exists():
            return plan
    return None


def complete_swaps(folder: Folder) -> None:
    """Finish every swap that was cut off between its two renames."""
    for old in list(folder.staging.glob("*/old")):
        with folder.lock("publish"):
            if old.exists() and (plan := unfinished(folder, old.parent.name)):
                with suppress(FileNotFoundError):  # a result whose run has been dropped
                    (old.parent / plan["id"]).rename(folder.path / plan["target"])
                discard(old.parent)


@contextmanager
def standing_still(folder: Folder) -> Iterator[None]:
    """Keep other processes from publishing or dropping anything. Where no lock can be written, none of them can."""
    complete_swaps(folder)
    with ExitStack() as held:
        with suppress(OSError):
            held.enter_context(folder.lock("publish"))
        yield


@contextmanager
def claim(folder: Folder, run: str) -> Iterator[None]:
    """Be the only process that writes or drops a run of this name."""
    if run not in folder.run_names():  # a copy that a file manager has named can still be dropped
        check_run_name(run)
    with folder.lock(run_key(run), f"Another attnwh is writing run {run!r}. Wait for it, or choose another --run."):
        complete_swaps(folder)
        yield


def run_key(run: str) -> str:
    return f"run-{run.lower()}"


def result_key(run_id: str, name: str) -> str:
    return f"result-{run_id}-{name.lower()}"


def _record_dropping(folder: Folder, run: Path) -> None:
    """Note that a run is about to go, so that its dependent results follow it even if this process dies first."""
    for run_id in dependencies.ids_of(run):
        if is_id(run_id):
            (folder.path / DROPPED).mkdir(exist_ok=True)
            (folder.path / DROPPED / run_id).touch()


def dropped_ids(folder: Folder) -> set[str]:
    return {marker.name for marker in folder.path.glob(f"{DROPPED}/*")}


def sweep(folder: Folder) -> None:
    """Delete the results that rest on a run which was dropped or replaced here. The views hide them already.

    A result whose run is absent for any other reason stays, since that run may yet be copied here.
    """
    with folder.lock("publish"):
        dropped = dropped_ids(folder)
        if not dropped or any(folder.staging.glob("*/old")):  # a run is between its two renames
            return
        gone = dropped - dependencies.runs_by_id(folder.path).keys()  # a run that has grown keeps its earlier ids
        places = (dependencies.RESULTS, dependencies.OUTDATED)
        results = [result for place in places for result in dependencies.stored_results(folder.path, place)]
        results = [result for result in results if gone.intersection(result.depends_on)]
        for result in results:
            delete_published(folder, result.home)
        # Unfinished work can be resumed only under the ids that it began with.
        for run_id in dropped - {current_id(folder.run_path(name)) for name in folder.run_names()}:
            for marker in list(folder.staging.glob(f"result-*/*/needs-{glob.escape(run_id)}")):
                with suppress(Busy), folder.lock(marker.parents[1].name, "busy"):
                    discard(marker.parents[1])
        for run_id in dropped:
            (folder.path / DROPPED / run_id).unlink()
    if results:
        labels = ", ".join(sorted({result.label for result in results}))
        note(f"Deleted, because a run that they rest on was dropped or replaced: {labels}.")


def delete_published(folder: Folder, home: Path) -> None:
    """Remove a published folder by way of a rename, so that no query sees a part of it."""
    folder.staging.mkdir(exist_ok=True)
    files.remove(home.rename(folder.staging / f"trash-{files.unique_id()}"))


def drop(folder: Folder, run: str) -> None:
    """Remove a run with its results, and whatever an unfinished ingest of that name left behind."""
    place = folder.staging / run_key(run)
    with claim(folder, run):
        if run not in folder.run_names() and not unfinished(folder, run_key(run)):
            folder.run(run)  # raises, with a suggestion
        discard(place)
        if run in folder.run_names():
            place.mkdir(parents=True, exist_ok=True)
            with folder.lock("publish"):
                _record_dropping(folder, folder.run_path(run))
                folder.run_path(run).rename(place / "dropped")
            discard(place)
            sweep(folder)


def discard(place: Path) -> None:
    (place / "plan.json").unlink(missing_ok=True)  # first, so that a half-deleted stage is never resumed
    files.remove(place)
