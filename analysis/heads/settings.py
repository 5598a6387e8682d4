"""The settings of the analyses that compare heads."""

from attnwh.models.settings import Heads, Layers
from attnwh.support.settings import OnDevice, OnRun, Seeded, WorkerSettings, argument, option


class SimilaritySettings(WorkerSettings, OnRun, Seeded, OnDevice):
    layers: Layers = option(None, "Compare only the heads of these layers, such as 1-4,8.")
    heads: Heads = option(
        None, "Compare only these heads, such as 8-10,9-1. A number alone means that head of every layer."
    )


class ChangeSettings(OnRun):
    base_run: str = argument(
        "The run to compare with, such as the one before fine-tuning.", kw_only=False, recorded=True
    )
