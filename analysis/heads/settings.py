"""The settings of the analyses that compare heads."""

from attnwh.models.settings import Heads, Layers
from attnwh.support import AttnwhError
from attnwh.support.settings import OnDevice, OnRun, Seeded, Settings, WorkerSettings, argument, option


class SimilaritySettings(WorkerSettings, OnRun, Seeded, OnDevice):
    layers: Layers = option(None, "Compare only the heads of these layers, such as 1-4,8.")
    heads: Heads = option(
        None, "Compare only these heads, such as 8-10,9-1. A number alone means that head of every layer."
    )


class ChangeSettings(Settings):
    run: str | None = argument("The name of the run.", default=None, kw_only=False)
    base_run: str | None = argument(
        "The run to compare with, such as the one before fine-tuning. With --series, it is the first step by default.",
        default=None,
        kw_only=False,
        recorded=True,
    )
    series: str | None = option(None, "Compare every run of this series, in place of one --run.", recorded=False)

    def _check(self) -> None:
        if self.run and self.series:
            raise AttnwhError("Give --run or --series, not both.")
        if not (self.series or (self.run and self.base_run)):
            raise AttnwhError(f"{'--base-run' if self.run else '--run'} is missing. Give it a value, or give --series.")


class MatchSettings(WorkerSettings, OnRun, OnDevice):
    base_run: str = argument(
        "The run in which to look for each head's nearest. It may be of any model that read the same words.",
        kw_only=False,
        recorded=True,
    )
