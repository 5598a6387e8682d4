"""Making sure that no link or stored path leads out of a data folder, which may come from someone else."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from attnwh.support import AttnwhError, files

ID = re.compile(r"[0-9a-f]+")


def is_id(value: object) -> bool:
    """Whether a stored value is the id of a run or a result, and so is safe as part of a file's name."""
    return isinstance(value, str) and ID.fullmatch(value) is not None


def stays_inside(path: object) -> bool:
    """Whether a stored path stays below the folder that it is joined to, on every operating system."""
    if not isinstance(path, str) or re.search(r"[\\:\0]", path):
        return False
    return not {"", ".", ".."} & set(path.split("/"))


def read_manifest(path: Path) -> dict[str, Any]:
    """Return a manifest's entry for each file, by the file's path below its run or result."""
    entries = files.read_json(path)
    if not isinstance(entries, dict) or not all(map(stays_inside, entries)):
        raise AttnwhError(f"{path} is damaged: it must list only files in its own folder. Restore it from a copy.")
    return entries


def refuse_links(data_folder: Path) -> None:
    """Raise an error if there is a symbolic link in a data folder. The folder itself may be one.

    Even a link that stays inside is refused, because it could lead out once its own folder has been published.
    """
    for link in _links(data_folder):
        # A run's folder may be a broken link. Nothing can be read through it, and it is reported as a damaged run.
        is_lost_run = link.parent == data_folder and re.match("run=[A-Za-z]", link.name) and not link.exists()
        if not is_lost_run:
            raise AttnwhError(
                f"{link} is a symbolic link to {link.readlink()}, and attnwh follows none inside a warehouse. "
                f"Delete it, or put the files themselves there. To use another disk, link all of {data_folder.name}."
            )


def _links(folder: str | Path) -> Iterator[Path]:
    with suppress(OSError), os.scandir(folder) as entries:  # another process may be deleting it
        for entry in entries:
            if entry.is_symlink():
                yield Path(entry.path)
            elif entry.is_dir():
                yield from _links(entry.path)
