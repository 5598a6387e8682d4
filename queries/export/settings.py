"""The settings of an export."""

from typing import Any, Literal

from attnwh.support.settings import Settings, Several, argument, option


class ExportSettings(Settings):
    output: Any = argument(
        "A .duckdb file, a folder, an SQLAlchemy URL or, for one relation, a .csv or .parquet file.",
        kw_only=False,
        short="-o",
    )
    format: Literal["duckdb", "parquet", "csv"] | None = option(
        None, "Without it, the file's ending says, and a folder gets Parquet."
    )
    run: Several[str] = option((), "Export this run. May be repeated. Without it, every run.")
    relation: Several[str] = option(
        (), "Export this table or view. May be repeated. Without it, all but those too large for the format."
    )
    spreadsheet: bool = option(False, "Write CSV for a spreadsheet, in which a word such as =1+1 stays text.")
    replace: bool = option(
        False, "Overwrite the file, the earlier export, or the rows of the tables of the same names."
    )
