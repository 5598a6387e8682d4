"""An attention mask that is made a block at a time, so that no n x n mask exists."""

from functools import cached_property
from typing import Any, cast

import torch
from torch import Tensor
from transformers import masking_utils

from attnwh.models.tap.blocks import Block, Visibility


class LazyMask:
    """What transformers would make a mask from. A model passes it to the tap in the mask's place."""

    def __init__(self, **recipe: Any) -> None:
        self._recipe: dict[str, Any] = {"q_offset": 0, "kv_offset": 0, **recipe}
        self._latest: tuple[Block, Tensor] | None = None  # short sequences have one block, which all layers share

    def cut(self, block: Block, like: Tensor) -> Tensor | None:
        """A block of the mask, to be added to the scores: [batch, 1, row, key]. None if it hides nothing."""
        if self.is_implied and not self.visibility.causal:
            return None
        if self._latest is None or self._latest[0] != block:
            rows, keys, recipe = block.rows, block.keys, self._recipe
            seen = self._seen(
                q_offset=recipe["q_offset"] + rows.start,
                q_length=rows.stop - rows.start,
                kv_offset=recipe["kv_offset"] + keys.start,
                kv_length=keys.stop - keys.start,
            )[block.sequences]
            self._latest = block, torch.where(seen, like.new_zeros((), device=seen.device), torch.finfo(like.dtype).min)
        return self._latest[1].to(like.device)

    @cached_property
    def visibility(self) -> Visibility:
        """What the mask lets a token see at most. A window's kind shows in a row that lies two windows in."""
        if not (size := self._recipe.get("local_size")):
            return Visibility(causal=self._recipe["mask_function"] is masking_utils.causal_mask_function)
        far = {"q_offset": 2 * size, "q_length": 1, "kv_offset": 0, "kv_length": 2 * size + 2, "attention_mask": None}
        seen = self._seen(**far)[0, 0, 0]
        behind, causal = int(seen[:-1].sum()), not seen[-1]
        return Visibility(causal, size, chunked=True) if behind == 1 else Visibility(causal, behind)

    @cached_property
    def is_implied(self) -> bool:
        """Whether fused attention needs no mask: it hides the later tokens or none, and no token sees padding."""
        function, present = self._recipe["mask_function"], self._recipe.get("attention_mask")
        if function is masking_utils.causal_mask_function and self._recipe["q_length"] == self._recipe["kv_length"]:
            return present is None or bool((present[:, 1:] <= present[:, :-1]).all())
        return function is masking_utils.bidirectional_mask_function and (present is None or bool(present.all()))

    def _seen(self, **changes: Any) -> Tensor:
        always: dict[str, Any] = {"allow_is_causal_skip": False, "allow_is_bidirectional_skip": False}
        return cast(Tensor, masking_utils.sdpa_mask(**self._recipe | changes | always))
