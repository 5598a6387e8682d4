"""The settings of the extraction stage: which attention to take from the model, and how much of it to store."""

from typing import Literal

from attnwh.schema.heads import LayersOrHeads
from attnwh.support import AttnwhError
from attnwh.support.settings import Need, OptionalFile, Settings, option


class ExtractSettings(Settings):
    pool: Literal["mean", "first"] = option("mean", "A word attends as the mean of its tokens, or as the first.")
    kind: Literal["raw", "effective", "norm", "rollout"] = option("raw", "Which attention to store.")
    layers: LayersOrHeads = option(None, "Only these layers: 1-4,8.")
    heads: LayersOrHeads = option(None, "Only these heads: 8-10,9-1 as layer-head, or 3 for head 3 of each layer.")
    mask: OptionalFile = option(
        None, "Run the model without the heads in this file, as `prune` saves it.", recorded=False
    )
    label_map: str | None = option(
        None, "The classifier's label for each of the corpus's: 0=NEGATIVE,1=POSITIVE; or none."
    )

    def _check(self) -> None:
        if self.kind == "rollout" and (self.heads or self.mask):
            raise AttnwhError("--kind rollout merges each layer's heads. Leave out --heads and --mask.")

    def check_dtype(self, dtype: str) -> None:
        """`auto` passes, to be checked again once it is known."""
        if self.kind == "effective" and dtype not in ("float32", "auto"):
            raise AttnwhError("--kind effective would take rounding noise for rank. Use --dtype float32.")


class StorageSettings(Settings):
    no_attention: bool = option(False, "Store no weights, only what the standard views need.")
    min_weight: float | None = option(None, "Store only the weights of at least this size.", ge=0, le=1)
    top_k: int | None = option(None, "Store only each row's K largest weights.", ge=1)
    precision: Literal["compact", "float32"] = option(
        "compact",
        "compact keeps a weight w within 1e-5 + w/2000; float32 keeps it exact.",
        needs=Need("weights, which --no-attention does not store", lambda settings: not settings.no_attention),
    )

    def _check(self) -> None:
        if self.no_attention and (self.min_weight or self.top_k):
            raise AttnwhError("--no-attention stores no weights to choose from. Leave out --min-weight and --top-k.")

    @property
    def stored(self) -> str:
        return "none" if self.no_attention else "sparse" if self.min_weight or self.top_k else "all"
