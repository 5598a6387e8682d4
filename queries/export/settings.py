"""The settings of an export."""

from typing import Any, Literal

from attnwh.support.settings import Settings, Several, argument, option


class ExportSettings(Settings):
    output: Any = argument(
        "Where to write: a .duckdb file, a folder or a database's SQLAlchemy URL. "
        "A single relation can also go to a .csv or .parquet file.",
        kw_only=False,
        short="-o",
    )
    format: Literal["duckdb", "parquet", "csv"] | None = option(
        None, "The format to write. By default, the file's ending decides, and a folder gets Parquet."
    )
    run: Several[str] = option((), "Export this run. May be repeated. By default, every run is exported.")
    relation: Several[str] = option(
        (),
        "Export this table or view. May be repeated. "
        "By default, all are exported except those that are too large for the format.",
    )
    spreadsheet: bool = option(False, "Write CSV so that a spreadsheet shows a word such as =1+1 as text.")
    replace: bool = option(
        False, "Overwrite an existing file or export. In a database, replace the rows of the exported tables."
    )
