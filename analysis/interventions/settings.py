"""The settings of ablation, pruning and patching."""

from typing import Literal

from attnwh.analysis.runs import FirstSequences, RunSubset
from attnwh.models.settings import Heads
from attnwh.support import files
from attnwh.support.settings import Need, OptionalFile, argument, option

MASKED = Need("a masked language model, whose words it chooses")


class AblateSettings(RunSubset, seed=MASKED):
    heads: Heads = option(None, "Remove these heads together, 8-10,9-1 or L7H9,L8H0, instead of every head in turn.")
    method: Literal["zero", "mean"] = option("zero", "What stands in for a head's output: 0, or its mean over the run.")


class PatchSettings(FirstSequences):
    corrupt_run: str = argument(
        "The same model's run over the corrupt inputs, seq for seq.", kw_only=False, recorded=True
    )
    part: Literal["output", "query", "key", "value", "pattern"] = option("output", "Which part of a head to patch.")
    method: Literal["exact", "gradient"] = option("exact", "gradient estimates every head's effect from one pass.")
    direction: Literal["restore", "break"] = option(
        "restore", "restore puts the clean part into the corrupt input, and break the corrupt part into the clean."
    )
    at: str | None = option(None, "Patch only at the spans of this name, instead of at every position.")
    heads: Heads = option(None, "Patch only these heads, 9-7,10-10 or L8H6,L9H9, each in turn.")
    together: bool = option(False, "Patch the heads all at once.")


class PruneSettings(RunSubset):
    step: int | None = option(None, "Heads to remove between two rankings. Without it, a twelfth of them.", ge=1)
    repeats: int = option(3, "How many random orders the baseline is the mean of.", ge=1, le=100_000)
    tolerance: float = option(0.01, "The fall in accuracy that counts as harm.", ge=0, le=1)
    save_mask: OptionalFile = option(
        None, "Write the heads that can go to this file, for `ingest --mask`.", recorded=False
    )
    remove: int | None = option(
        None,
        "Put this many heads in the mask instead.",
        ge=0,
        recorded=False,
        needs=Need("--save-mask", lambda settings: settings.save_mask),
    )

    def _check(self) -> None:
        files.ending(self.save_mask or "", (".json", ".txt"), "End it in .json.")
