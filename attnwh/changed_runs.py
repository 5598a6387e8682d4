"""A command whose run is dropped or replaced while it works ends with a message that says so.

Its queries then find no rows, or those of another run, and anything may fail in any way. So the cause is looked for
here, once, and not wherever a run is read.
"""

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from functools import wraps
from typing import Protocol, TypeVar

from attnwh.schema import Folder, staging
from attnwh.schema.dependencies import OTHER_RUNS, ids_of
from attnwh.schema.folder import RunChanged, current_id


class HasFolder(Protocol):
    @property
    def _folder(self) -> Folder: ...


Self = TypeVar("Self", bound=HasFolder)
Given = TypeVar("Given")
Returned = TypeVar("Returned")


def reads_runs(method: Callable[[Self, Given], Returned]) -> Callable[[Self, Given], Returned]:
    """Watch the runs that a method's settings name or, if they name none, all."""

    @wraps(method)
    def watched(self: Self, given: Given) -> Returned:
        names: list[str] = []
        for option in ("run", *OTHER_RUNS):
            named = getattr(given, option, None) or []
            names += [named] if isinstance(named, str) else named
        with watching(self._folder, names):
            return method(self, given)

    return watched


@contextmanager
def watching(folder: Folder, names: Collection[str]) -> Iterator[None]:
    before = {name: current_id(folder.run_path(name)) for name in folder.run_names() if name in names or not names}
    try:
        yield
    except Exception:
        _check(folder, before, may_have_grown=False)
        raise
    _check(folder, before, may_have_grown=True)


def _check(folder: Folder, before: dict[str, str | None], *, may_have_grown: bool) -> None:
    for name, run_id in before.items():
        path = folder.run_path(name)
        if run_id is None or current_id(path) == run_id:
            continue
        with staging.standing_still(folder):
            has_grown = run_id in ids_of(path)
        if not (has_grown and may_have_grown):
            raise RunChanged(name, has_grown) from None
