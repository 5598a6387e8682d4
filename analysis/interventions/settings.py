"""The settings of ablation, patching, pruning, direct effects and saliency."""

from typing import Literal

from attnwh.analysis.runs import FirstSequences, ReplaySettings, RunSubset
from attnwh.models.settings import Heads
from attnwh.support import files
from attnwh.support.settings import Need, OptionalFile, WorkerSettings, argument, option

MASKED = Need("a masked language model, for which it chooses the words to mask")


class TaskSettings(ReplaySettings, FirstSequences):
    """Which sequences of a run to score its model on, and how to load that model."""


class AblateSettings(WorkerSettings, TaskSettings, RunSubset, seed=MASKED):
    heads: Heads = option(
        None, "Remove these heads together, such as 8-10,9-1 or L7H9,L8H0. By default, every head is removed in turn."
    )
    method: Literal["zero", "mean"] = option(
        "zero", "What replaces a removed head's output: zero, or its mean over the run."
    )

    def _check(self) -> None:
        self.check_can_load(self.model)


class PatchSettings(WorkerSettings, TaskSettings):
    corrupt_run: str = argument(
        "The same model's run over the corrupt inputs. Each is paired with the input of --run that has the same seq.",
        kw_only=False,
        recorded=True,
    )
    part: Literal["output", "query", "key", "value", "pattern"] = option("output", "Which part of a head to patch.")
    method: Literal["exact", "gradient"] = option(
        "exact", "exact runs the model again for each head. gradient estimates every head's effect from one pass."
    )
    direction: Literal["restore", "break"] = option(
        "restore",
        "restore runs the corrupt input with the clean activations. break runs the clean input with the corrupt ones.",
    )
    at: str | None = option(None, "Patch only inside the spans with this name. By default, every position is patched.")
    heads: Heads = option(None, "Patch only these heads, such as 9-7,10-10 or L8H6,L9H9.")
    together: bool = option(False, "Patch the heads all at once, instead of one at a time.")

    def _check(self) -> None:
        self.check_can_load(self.model)


class PruneSettings(TaskSettings, RunSubset):
    step: int | None = option(
        None, "How many heads to remove before the rest are ranked again. By default, a twelfth of all heads.", ge=1
    )
    repeats: int = option(3, "How many random orders of removal to average for the baseline.", ge=1, le=100_000)
    tolerance: float = option(0.01, "How far the accuracy may fall before pruning counts as harmful.", ge=0, le=1)
    save_mask: OptionalFile = option(
        None, "Write the heads that can be removed without harm to this file, for `ingest --mask`.", recorded=False
    )
    remove: int | None = option(
        None,
        "Write the N least important heads to --save-mask, whatever the harm.",
        ge=0,
        recorded=False,
        needs=Need("--save-mask", lambda settings: settings.save_mask),
    )

    def _check(self) -> None:
        files.ending(self.save_mask or "", (".json", ".txt"), "Give --save-mask a name that ends in .json.")


class SaliencySettings(ReplaySettings, RunSubset):
    pass
