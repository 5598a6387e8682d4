"""The settings of the analyses that run a stored run's model again."""

from typing import Any

from attnwh.ingest.encode.settings import BatchSettings
from attnwh.models.settings import LoadSettings
from attnwh.support.settings import LARGEST, Group, OnRun, Seeded, option


class ReplaySettings(LoadSettings, BatchSettings):
    """How to load the model of a stored run, in order to run it again."""

    model: Any = option(
        None,
        "The folder or hub name of the run's model, if it has moved since the ingest.",
        recorded=False,
        group=Group.MODEL,
    )


class FirstSequences(OnRun):
    limit: int | None = option(None, "Use only the run's first N sequences.", ge=1, le=LARGEST)


class RunSubset(FirstSequences, Seeded):
    """A run's first sequences, for an analysis that also makes random choices."""
