"""The settings of fine-tuning, besides those of its corpus and its model."""

from typing import Any, Literal

from attnwh.ingest.encode.settings import InputSizes
from attnwh.support import files
from attnwh.support.settings import File, Need, OnDevice, OptionalFile, Seeded, Settings, argument, option

NO_VALIDATION = Need("a call without --validation", lambda settings: settings.validation is None)
FILTER = Need("--filter-model", lambda settings: settings.filter_model)


class FinetuneSettings(Seeded, OnDevice, InputSizes):
    output: File = argument("The folder to save the model to.", kw_only=True, short="-o")
    replace: bool = option(False, "Replace a folder that finetune wrote.", recorded=False)
    task: Literal["classification", "qa"] | None = option(None, "Without it: qa for questions that have no labels.")
    validation: Any = option(None, "A corpus to validate on, read like the first.", recorded=False, paths=True)
    validation_share: float = option(
        0.1, "Without one, this share of the documents is held out.", ge=0, le=0.9, needs=NO_VALIDATION
    )
    save_validation: OptionalFile = option(None, "Write the validation sequences here, as JSON Lines.", recorded=False)
    epochs: float = option(3, "Passes over the corpus.", ge=0.001)
    learning_rate: float = option(5e-5, "The peak rate.", ge=0)
    batch_size: int = option(32, "Sequences per step.", ge=1)
    save_steps: int = option(200, "Steps between the checkpoints that training resumes from.", ge=1, recorded=False)

    def _check(self) -> None:
        files.ending(self.save_validation or "", (".jsonl", ".ndjson", ".json", ".txt"), "End it in .jsonl.")


class FilterSettings(Settings):
    filter_model: Any = option(None, "A classifier of posts, to shorten feeds that are too long.")
    filter_keep: str | None = option(None, "Its label for the posts that matter.", needs=FILTER)
    filter_share: float = option(0.8, "The share of the other posts to drop.", ge=0, le=1, needs=FILTER)
