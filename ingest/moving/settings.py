"""The settings of `attnwh copy`."""

from attnwh.support import AttnwhError, files
from attnwh.support.settings import File, Settings, Several, argument, option


class CopySettings(Settings):
    run: Several[str] = argument("A run to copy. May be repeated.", default=(), kw_only=False)
    to: File = argument("The catalog file of the warehouse to copy to. It is created if need be.", kw_only=True)
    series: str | None = option(None, "Copy every run of this series.")
    name: str | None = option(None, "The name of the copy, if one run is given. By default, it keeps its name.")

    def _check(self) -> None:
        if not (self.run or self.series):
            raise AttnwhError("--run is missing. Give it a value, or give --series.")
        files.ending(
            self.to, (".duckdb", ".db"), "Give --to a warehouse, such as other.duckdb, or use `attnwh export`."
        )
        if self.name and (self.series or len(self.run) > 1):
            raise AttnwhError("--name is for one run. Copy them one by one, or rename them afterwards.")
