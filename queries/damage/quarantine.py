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
from attnwh.queries.library import literal
from attnwh.schema import Folder
from attnwh.schema.damage import Damage
from attnwh.schema.part import OF_INGEST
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

    DuckDB does not carry `run IN (...)` through every join. So if `only` some runs are wanted, the others' own tables
    are left out, with no traps. What a wanted run may rest on stays: their ids and their results.
    """
    if not damage:
        return None
    homes = {each.home for each in damage}
    _link(folder.path, place / SOUND, homes)
    for each in (each for each in damage if not each.is_harmless):
        home = place / TRAPS / each.home.relative_to(folder.path)
        unwanted = bool(only) and each.run not in only and not each.result
        for table, name in _traps(each, absent):
            if table == RUNS:
                _row(each, home / name, blank=unwanted)
            elif not unwanted:
                (home / name).parent.mkdir(parents=True, exist_ok=True)
                (home / name).touch()
        if unwanted and (results := each.home / "results").is_dir():
            _link(results, home / "results", homes | {results / OF_INGEST})
    return f"{glob.escape(place.as_posix())}/*"


def divert(con: catalog.Connection, detour: str | None) -> None:
    """Have a connection's views read the `detour` or, given none, the data folder. A temporary macro comes first."""
    create = f"CREATE OR REPLACE TEMP MACRO attnwh_folder() AS {literal(detour or '')}"
    con.execute(create if detour else "DROP MACRO IF EXISTS temp.main.attnwh_folder")


def sprung(message: str, damage: list[Damage]) -> Damage | None:
    """The damage whose trap an error of DuckDB's is about, if any."""
    if not (match := TRAP.search(message.replace("\\", "/"))):
        return None
    return next((each for each in damage if each.run == match[1] and each.result in (None, match[2])), None)


def _row(damage: Damage, path: Path, blank: bool) -> None:
    """A damaged run's row of `runs`, in which results look for its id, and `head_means` for its measures.

    The rest, if lost, is `blank` or a trap.
    """
    path.parents[damage.spares_row].mkdir(parents=True, exist_ok=True)
    if damage.spares_row:
        path.parent.symlink_to(damage.home / RUNS.name, target_is_directory=True)
        return
    names = " ".join([*(marker.name for marker in damage.home.glob("id-*")), *damage.listed, *damage.problems])
    ids = re.findall(r"\b(?:id|v\d+)-([0-9a-f]+)", names) or [""]  # without any trace of it, it is as if dropped
    others = {field.name: pa.nulls(1, field.type) for field in RUNS.schema if blank or field.name == "measures"}
    pq.write_table(pa.table(others | {"run_id": ids[:1], "earlier_ids": [ids]}), path)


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
