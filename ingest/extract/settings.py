"""The settings of the extraction stage: which attention to take from the model, and how much of it to store."""

import os
from typing import Annotated, Literal

from more_itertools import always_iterable
from pydantic import BeforeValidator

from attnwh.models.settings import Heads, Layers
from attnwh.support import AttnwhError
from attnwh.support.settings import Group, Need, OptionalFile, Settings, option


def _as_texts(given: object) -> object:
    return [os.fspath(each) if isinstance(each, os.PathLike) else each for each in always_iterable(given)]


class ExtractSettings(Settings):
    kind: Literal["raw", "effective", "norm", "rollout"] = option(
        "raw", "Which kind of attention to store. raw is the weights as the model uses them.", group=Group.STORAGE
    )
    pool: Literal["mean", "first"] = option(
        "mean",
        "How a word of several tokens attends: as the mean of its tokens, or as its first token.",
        group=Group.STORAGE,
    )
    layers: Layers = option(None, "Store only these layers, counted from 1, such as 1-4,8.", group=Group.STORAGE)
    heads: Heads = option(
        None,
        "Store only these heads. Write them as layer-head from 1 (8-10,9-1) or as codes from 0 (L7H9). "
        "A number alone means that head of every layer.",
        group=Group.STORAGE,
    )
    mask: OptionalFile = option(
        None,
        "Run the model without some heads. Give a list, such as 8-10,9-1, or a file that `prune --save-mask` wrote.",
        group=Group.MODEL,
    )
    label_map: str | None = option(
        None,
        "Match the corpus's labels with a classifier's, as in 0=NEGATIVE,1=POSITIVE. "
        "Give none to leave the predictions unscored.",
        group=Group.ANSWERS,
    )

    def _check(self) -> None:
        if self.kind == "rollout" and (self.heads or self.mask):
            raise AttnwhError(
                "--kind rollout merges each layer's heads, so it cannot be used with --heads or --mask. Leave them out."
            )

    def check_dtype(self, dtype: str) -> None:
        """Refuse a type that is too imprecise. `auto` passes, and is checked again once the model is loaded."""
        if self.kind == "effective" and dtype not in ("float32", "auto"):
            raise AttnwhError(
                f"--kind effective needs the rank of each head's values, which the rounding noise of {dtype} hides. "
                "Use --dtype float32."
            )


class StorageSettings(Settings):
    no_attention: bool = option(
        False, "Do not store the weights. The standard views still work, and the run is much smaller."
    )
    no_focus: bool = option(
        False,
        "Store neither the weights nor a row for each head and word, only a row for each head and sequence. "
        "Means, comparisons, head types and span views still work. Probes and attention to single words do not.",
        group=Group.STORAGE,
    )
    min_weight: float | None = option(
        None, "Store only the weights that are at least this large.", ge=0, le=1, group=Group.STORAGE
    )
    top_k: int | None = option(None, "Store only the N largest weights of each row.", ge=1, group=Group.STORAGE)
    precision: Literal["compact", "float32"] = option(
        "compact",
        "How exactly to store the weights. compact keeps a weight w to within 1e-5 + w/2000. "
        "float32 is exact, and about three times as large.",
        needs=Need(
            "weights, which --no-attention and --no-focus do not store", lambda settings: settings.stored != "none"
        ),
        group=Group.STORAGE,
    )
    measure: Annotated[tuple[str, ...], BeforeValidator(_as_texts)] = option(
        (),
        "Compute your own numbers while all the weights exist, and store them in `own_measures`. Give a SELECT over "
        "`edges`, or a file with one, that returns layer, head, seq and the numbers. May be repeated.",
        group=Group.STORAGE,
    )

    def _check(self) -> None:
        if self.stored == "none" and (self.min_weight or self.top_k):
            raise AttnwhError(
                f"{'--no-focus' if self.no_focus else '--no-attention'} stores no weights, so --min-weight and --top-k "
                "have no weights to choose from. Leave them out."
            )

    @property
    def stored(self) -> str:
        """How much of the attention is stored, in the words of the column `runs.stored`."""
        if self.no_attention or self.no_focus:
            return "none"
        return "sparse" if self.min_weight or self.top_k else "all"
