"""The settings of the analyses that run a stored run's model again."""

from typing import Any

from attnwh.ingest.encode.settings import BatchSettings
from attnwh.models.settings import LoadSettings
from attnwh.support.settings import LARGEST, OnRun, Seeded, option


class ReplaySettings(LoadSettings, BatchSettings):
    model: Any = option(None, "Where the run's model is now, if it has moved.", recorded=False)


class FirstSequences(OnRun):
    limit: int | None = option(None, "Take only the first N sequences.", ge=1, le=LARGEST)


class RunSubset(FirstSequences, Seeded): ...
