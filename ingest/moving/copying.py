"""`attnwh copy`. The runs are written out of sight in the other warehouse, and then published together."""

import hashlib
import os
import shutil
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from rich.filesize import decimal

from attnwh.ingest.moving import copy_plan, rewriting
from attnwh.ingest.moving.contents import Contents
from attnwh.ingest.moving.copy_plan import Parcel, Placing
from attnwh.ingest.moving.renaming import require_free
from attnwh.ingest.moving.rewriting import ResultChange
from attnwh.ingest.moving.settings import CopySettings
from attnwh.queries import catalog
from attnwh.schema import Folder, staging
from attnwh.schema.dependencies import StoredResult, ids_of
from attnwh.schema.folder import check_run_name
from attnwh.schema.series import runs_of
from attnwh.support import AttnwhError, counted_as, files, printable_lines, progress


@dataclass(frozen=True)
class Copied:
    to: Path
    runs: tuple[str, ...]  # by their names in the other warehouse
    results: int
    bytes: int
    notes: tuple[str, ...]

    def __str__(self) -> str:
        what = f"{', '.join(self.runs)} with {counted_as(self.results, 'result')} ({decimal(self.bytes)})"
        return printable_lines("\n".join([f"Copied {what} to {self.to}.", *self.notes]))


def copy(source: Folder, settings: CopySettings) -> Copied:
    source.require()
    destination = _destination(source, settings)
    with staging.publishing_paused(source):
        names = [*settings.run, *(runs_of(source, settings.series) if settings.series else ())]
        parcels = copy_plan.gather(source, list(dict.fromkeys(names)))
    if destination.exists():
        staging.complete_swaps(destination)
    placing = Placing.of(parcels, destination, settings.name)
    parcels = [parcel for parcel in parcels if parcel.run.name not in placing.present]
    catalog.create(destination)

    key = f"copy-{placing.new_names[-1].lower()}"
    with ExitStack() as held:
        for name in placing.new_names:
            held.enter_context(staging.claim(destination, name))
            require_free(destination, name, "Repeat the command")  # in case it was taken before it was claimed
        held.enter_context(destination.lock(key))
        stage = _Stage(source, destination, destination.staging / key, placing)
        try:
            size = stage.fetch(parcels)
            notes = [line for parcel in parcels for line in stage.assemble(parcel)]
        except FileNotFoundError as error:
            raise AttnwhError(
                f"{error.filename} is gone, as its run or result was changed meanwhile. Repeat the command."
            ) from None
        stage.publish()

    notes += [f"Run {run.name}, which the results need, was there already." for run in placing.present.values()]
    results = sum(len(parcel.results) for parcel in parcels)
    return Copied(destination.catalog, tuple(placing.new_names), results, size, tuple(notes))


def _destination(source: Folder, settings: CopySettings) -> Folder:
    if settings.name:
        check_run_name(settings.name, "--name")
    destination = Folder.beside(settings.to, "--to")
    if destination.catalog.is_relative_to(source.path):
        raise AttnwhError(f"{settings.to} is inside this warehouse's data folder. Give --to another path.")
    catalog.check_destination(destination)
    files.require_locks(destination.path)
    return destination


@dataclass(frozen=True)
class _Stage:
    """The unpublished copy. Its checked files wait in `fetched/`, where a repeated command finds them again."""

    source: Folder
    destination: Folder
    place: Path
    placing: Placing

    def fetch(self, parcels: list[Parcel]) -> int:
        """Copy and check every data file that stays as it is. Return the size of all that is copied."""
        unchanged = [parcel.contents for parcel in parcels]
        results = [pair for parcel in parcels for pair in parcel.results]
        size = sum(contents.size for contents in unchanged) + sum(contents.size for _, contents in results)
        unchanged += [contents for result, contents in results if not self._change_of(result)]
        files.remove(self.place / "runs")
        (self.place / "fetched").mkdir(parents=True, exist_ok=True)
        self._check_room(size)
        with progress("Copying", sum(each.size for each in unchanged), "B", unit_scale=True, delay=2) as bar:
            for contents in unchanged:
                for name in contents.data_files:
                    fetched = self._fetched(contents, name)
                    if not fetched.exists():
                        with files.replacing(fetched) as temporary:
                            shutil.copyfile(contents.home / name, temporary)
                            contents.check(name, temporary)
                    bar.update(fetched.stat().st_size)
        return size

    def _check_room(self, size: int) -> None:
        free = shutil.disk_usage(self.place).free
        if size - files.size(self.place) > free:
            raise AttnwhError(
                f"The copy needs {decimal(size)}, and {decimal(free)} are free at {self.destination.path}. "
                "Choose another --to."
            )

    def _fetched(self, contents: Contents, name: str) -> Path:
        """A published file never changes, so its path says which file it is."""
        return self.place / "fetched" / hashlib.sha256(os.fsencode(contents.home / name)).hexdigest()

    def _change_of(self, result: StoredResult) -> ResultChange:
        return ResultChange.of(result, list(self.placing.identities.values()))

    def assemble(self, parcel: Parcel) -> Iterator[str]:
        """Put together one run's folder. Yield whatever the user should know about it."""
        run, identity = parcel.run, self.placing.identities[parcel.run.name]
        home = self.place / "runs" / identity.name
        in_series = copy_plan.fits_series(run, self.source, self.destination)
        if not in_series:
            yield f"Run {identity.name} is in no series there, as {run.series} has that step, or is another series."
        contents = rewriting.write_row(
            identity, parcel.contents, home, self.source, self.destination, in_series=in_series
        )
        self._lay_out(contents, home)

        present = {run_id: there.path for there in self.placing.present.values() for run_id in ids_of(there.path)}
        for result, contents in parcel.results:
            change = self._change_of(result)
            target = home / change.place
            if result.changed_spans(present):
                target = home / "outdated" / files.unique_id() / target.name
                yield f"The result {result.label} is set aside there, as a run that it needs has other spans there."
            if change:
                change.write(contents, target)
            else:
                self._lay_out(contents, target)
        if parcel.left_behind:
            yield f"Left behind, as they need runs that were not copied: {', '.join(parcel.left_behind)}."

    def _lay_out(self, contents: Contents, target: Path) -> None:
        contents.write_records(target)
        for name in contents.data_files:
            if not (target / name).exists():  # the run's row is there already
                (target / name).parent.mkdir(parents=True, exist_ok=True)
                self._fetched(contents, name).rename(target / name)

    def publish(self) -> None:
        moves = [(self.place / "runs" / name, self.destination.run_path(name)) for name in self.placing.new_names]
        with staging.publishing_paused(self.destination):
            for run in self.placing.present.values():
                run.check_unchanged(may_have_grown=True)
            staging.move_together(self.destination, self.place, moves)
