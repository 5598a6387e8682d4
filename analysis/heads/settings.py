"""The settings of the analyses that compare heads."""

from attnwh.support.settings import OnDevice, OnRun, Seeded, WorkerSettings, argument


class SimilaritySettings(WorkerSettings, OnRun, Seeded, OnDevice):
    pass


class ChangeSettings(OnRun):
    base_run: str = argument(
        "The run to compare with, such as the one before fine-tuning.", kw_only=False, recorded=True
    )
