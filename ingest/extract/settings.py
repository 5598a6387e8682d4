"""The settings of the extraction stage: which attention to take from the model, and how much of it to store."""

import os
from typing import Annotated, Literal

from more_itertools import always_iterable
from pydantic import BeforeValidator

from attnwh.models.settings import Heads, Layers
from attnwh.support import AttnwhError
from attnwh.support.settings import Need, OptionalFile, Settings, option


def _as_texts(given: object) -> object:
    return [os.fspath(each) if isinstance(each, os.PathLike) else each for each in always_iterable(given)]


class ExtractSettings(Settings):
    pool: Literal["mean", "first"] = option("mean", "A word attends as the mean of its tokens, or as the first.")
    kind: Literal["raw", "effective", "norm", "rollout"] = option("raw", "Which attention to store.")
    layers: Layers = option(None, "Only these layers: 1-4,8.")
    heads: Heads = option(None, "Only these heads: 8-10,9-1 as layer-head, L7H9 from 0, or 3 for head 3 of each layer.")
    mask: OptionalFile = option(
        None, "Run the model without these heads, 8-10,9-1, or those in a file that `prune` saved.", recorded=False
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

    measure: Annotated[tuple[str, ...], BeforeValidator(_as_texts)] = option(
        (),
        "A file with a SELECT over `edges` that gives layer, head, seq and numbers. It sees all the weights, stored or "
        "not, and fills `own_measures`. May be repeated.",
        recorded=False,
    )

    def _check(self) -> None:
        if self.no_attention and (self.min_weight or self.top_k):
            raise AttnwhError("--no-attention stores no weights to choose from. Leave out --min-weight and --top-k.")

    @property
    def stored(self) -> str:
        return "none" if self.no_attention else "sparse" if self.min_weight or self.top_k else "all"
