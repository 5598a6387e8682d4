"""An attention mask that is built one block at a time, so that the full n x n mask is never in memory."""

from functools import cached_property
from typing import Any, cast

import torch
from torch import Tensor
from transformers import masking_utils

from attnwh.models.tap.blocks import Block, Visibility


class LazyMask:
    """Holds the arguments from which transformers would build a mask. The model passes it on as if it were the mask."""

    def __init__(self, **arguments: Any) -> None:
        self._arguments: dict[str, Any] = {"q_offset": 0, "kv_offset": 0, **arguments}
        # The last rows and keys are cached for the whole batch. With short sequences, every block asks for the same.
        self._cached: tuple[tuple[slice, slice], Tensor] | None = None

    def for_block(self, block: Block, like: Tensor) -> Tensor | None:
        """A block of the mask, [batch, 1, row, key], to be added to the scores. None if the mask hides nothing.

        It has the dtype and device of `like`.
        """
        if self.is_implied and not self.visibility.causal:
            return None
        if self._cached is None or self._cached[0] != (block.rows, block.keys):
            visible = self._boolean_mask(
                q_offset=self._arguments["q_offset"] + block.rows.start,
                q_length=block.rows.stop - block.rows.start,
                kv_offset=self._arguments["kv_offset"] + block.keys.start,
                kv_length=block.keys.stop - block.keys.start,
            )
            zero = like.new_zeros((), device=visible.device)
            self._cached = (block.rows, block.keys), torch.where(visible, zero, torch.finfo(like.dtype).min)
        return self._cached[1][block.sequences].to(like.device)

    @cached_property
    def visibility(self) -> Visibility:
        """Which tokens the mask lets a token see, if there is no padding."""
        size = self._arguments.get("local_size")
        if not size:
            return Visibility(causal=self._arguments["mask_function"] is masking_utils.causal_mask_function)
        # Token 2 * size is the first of a chunk. It sees no earlier token if the layer is chunked, and a full window of
        # them if the window slides. The last key is the token after it, which shows whether the layer is causal.
        visible = self._boolean_mask(
            q_offset=2 * size, q_length=1, kv_offset=0, kv_length=2 * size + 2, attention_mask=None
        )[0, 0, 0]
        window, causal = int(visible[:-1].sum()), not visible[-1]
        return Visibility(causal, size, chunked=True) if window == 1 else Visibility(causal, window)

    @cached_property
    def is_implied(self) -> bool:
        """Whether fused attention can do without this mask.

        It can if the mask is plainly causal and any padding is on the right, or is bidirectional with no padding.
        """
        function, present = self._arguments["mask_function"], self._arguments.get("attention_mask")
        is_square = self._arguments["q_length"] == self._arguments["kv_length"]
        if function is masking_utils.causal_mask_function and is_square:
            return present is None or bool((present[:, 1:] <= present[:, :-1]).all())
        return function is masking_utils.bidirectional_mask_function and (present is None or bool(present.all()))

    def _boolean_mask(self, **overrides: Any) -> Tensor:
        never_skip: dict[str, Any] = {"allow_is_causal_skip": False, "allow_is_bidirectional_skip": False}
        return cast(Tensor, masking_utils.sdpa_mask(**self._arguments | overrides | never_skip))
