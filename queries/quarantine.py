"""Keeping queries from damaged runs, and from those alone.

While there is damage, a session's views read a folder of links to whatever is sound. In the place of the rest lie
files that cannot be opened. So a query fails exactly if DuckDB would read a damaged run, however it is written: through
views, macros or joins. One whose filters leave that run out never opens them.
"""

import glob
import re
from collections.abc import Collection, Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from attnwh.queries import catalog
from attnwh.schema import Folder
from attnwh.schema.damage import Damage
from attnwh.schema.table import Table
from attnwh.schema.tables import RUNS, TABLES

# DuckDB takes the columns from a glob's first file, so the traps sort last. Polars and SQLAlchemy show their path.
SOUND, TRAPS = "all sound", "damaged, see attnwh verify"
TRAP = re.compile(rf"/{TRAPS}/run=([^/]*)/(?:results/([^/]*)/)?")
MOST_LAYERS = 256


def lay_out(
    place: Path, folder: Folder, damage: list[Damage], absent: Collection[Table], only: Collection[str]
) -> str | None:
    """Fill `place`, and give the glob that stands for the data folder. The views have no `absent` versions.

    DuckDB does not carry `run IN (...)` through every join. So if `only` some runs are wanted, others get no traps.
    """
    if not damage:
        return None
    _link(folder.path, place / SOUND, {each.home for each in damage})
    bystanders = _bystanders(folder, only) if only else set()
    for each in (each for each in damage if each.run not in bystanders):
        home = place / TRAPS / each.home.relative_to(folder.path)
        for table, name in _traps(each, absent):
            (path := home / name).parent.mkdir(parents=True, exist_ok=True)
            if table == RUNS and each.spares_row:
                path.parent.rmdir()
                path.parent.symlink_to(each.home / RUNS.name, target_is_directory=True)
            elif table == RUNS and (ids := [m.name.removeprefix("id-") for m in each.home.glob("id-*")]):
                pq.write_table(pa.table({"run_id": ids}), path)  # results look among all ids for those they rest on
            else:
                path.touch()
    return f"{glob.escape(place.as_posix())}/*"


def divert(con: catalog.Connection, detour: str | None) -> None:
    """Have a connection's views read the `detour` or, given none, the data folder. A temporary macro comes first."""
    create = f"CREATE OR REPLACE TEMP MACRO {catalog.folder_macro(detour or '')}"
    con.execute(create if detour else "DROP MACRO IF EXISTS temp.main.attnwh_folder")


def sprung(message: str, damage: list[Damage]) -> Damage | None:
    """The damage whose trap an error of DuckDB's is about, if any."""
    if not (match := TRAP.search(message.replace("\\", "/"))):
        return None
    return next((each for each in damage if each.run == match[1] and each.result in (None, match[2])), None)


def _bystanders(folder: Folder, wanted: Collection[str]) -> set[str]:
    """The runs that are not wanted, and on which no result of a wanted one rests."""
    owners = {m.name.removeprefix("id-"): m.parent.name.removeprefix("run=") for m in folder.generation()}
    needs = (marker for run in wanted for marker in folder.run_path(run).glob("results/*/needs-*"))
    needed = {owners.get(marker.name.removeprefix("needs-")) for marker in needs}
    return set() if None in needed else set(folder.run_names()) - needed - set(wanted)


def _link(source: Path, target: Path, without: set[Path]) -> None:
    if source in without:
        return
    if any(source in home.parents for home in without):
        target.mkdir(parents=True)
        for child in source.iterdir():
            _link(child, target / child.name, without)
    else:
        target.symlink_to(source, target_is_directory=source.is_dir())


def _traps(damage: Damage, absent: Collection[Table]) -> Iterator[tuple[Table, str]]:
    """A file for each table and layer that the run or result may have had."""
    names = {name.partition("/")[0] for name in (*damage.listed, *damage.problems)}
    layers = [int(layer) for name in damage.listed for layer in re.findall(r"/layer=(\d+)/", name)]
    for table in TABLES:
        if not damage.result or (table.result and (table.name in names or not damage.listed)):
            version = next((version for version in reversed(table.versions) if version not in absent), table)
            within = "results/any/" if table.result and not damage.result else ""
            for layer in range(max(layers, default=MOST_LAYERS) + 1 if table.layered else 1):
                yield table, within + version.file("trap", layer)
