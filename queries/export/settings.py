"""The options of an export. This module is light: `attnwh --help` reads it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from attnwh.support.settings import Options, about, option


@dataclass(frozen=True, kw_only=True)
class ExportOptions(Options):
    output: Any = field(
        kw_only=False,
        repr=False,  # a URL may hold a password
        metadata=about(
            "A .duckdb file, a folder, an SQLAlchemy URL or, for one relation, a .csv or .parquet file.",
            type=str,
            flags=["-o"],
        ),
    )
    format: Literal["duckdb", "parquet", "csv"] | None = option(
        None, "Without it, the file's ending says, and a folder gets Parquet."
    )
    run: str | Sequence[str] | None = option(
        None, "Export this run. May be repeated. Without it, every run.", type=list[str] | None
    )
    relation: str | Sequence[str] | None = option(
        None,
        "Export this table or view. May be repeated. Without it, all but those too large for the format.",
        type=list[str] | None,
    )
    spreadsheet: bool = option(False, "Write CSV for a spreadsheet, in which a word such as =1+1 stays text.")
    replace: bool = option(False, "Overwrite the file, the earlier export or the tables of the same names.")

    @property
    def runs(self) -> list[str]:
        return _names(self.run)

    @property
    def relations(self) -> list[str]:
        return _names(self.relation)


def _names(given: str | Sequence[str] | None) -> list[str]:
    return [given] if isinstance(given, str) else list(dict.fromkeys(given or ()))
