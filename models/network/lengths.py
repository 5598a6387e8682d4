"""How a model depends on the length of its input: how long that may be, and where its positions are scaled."""

from dataclasses import dataclass
from typing import Any

from torch import nn

STRETCHING = ("linear", "yarn", "dynamic")  # the kinds of RoPE whose `factor` lets a model read that much more
ORIGINAL = "original_max_position_embeddings"
SPARSE = "Beyond {:,} tokens this model's attention is block-sparse, which attnwh cannot store."


def longest_input(config: Any, *, stretched: bool = True) -> int | None:
    """Return how many tokens a model can read with full attention, or None if it sets no limit.

    With `stretched`, RoPE scaling counts towards the limit.
    """
    limit = getattr(config, "max_position_embeddings", None)
    if not limit or limit < 0:
        return None
    for rope in _ropes(config) if stretched else ():
        if rope["rope_type"] in STRETCHING:
            trained_on = rope.get(ORIGINAL) or config.max_position_embeddings
            limit = max(limit, int(trained_on * (rope.get("factor") or 1)))
    return int(min(limit, longest_dense(config) or limit))


def longest_dense(config: Any) -> int | None:
    """For BigBird, return the length beyond which it attends by blocks and has no token-by-token matrix."""
    if getattr(config, "attention_type", None) != "block_sparse":
        return None
    return int((5 + 2 * config.num_random_blocks) * config.block_size)


@dataclass(frozen=True)
class Rescaling:
    """RoPE scaling whose frequencies transformers chooses by the longest input of a batch."""

    beyond: int  # the length up to which the frequencies are unscaled
    dynamic: bool  # whether each greater length has its own frequencies. With longrope, they all share one set.

    @classmethod
    def of(cls, config: Any) -> "Rescaling | None":
        kinds = {rope["rope_type"]: rope for rope in _ropes(config)}
        bounds = [config.max_position_embeddings] if "dynamic" in kinds else []
        bounds += [kinds["longrope"].get(ORIGINAL) or getattr(config, ORIGINAL)] if "longrope" in kinds else []
        return cls(min(bounds), "dynamic" in kinds) if bounds else None

    def same_frequencies(self, length: int, other: int) -> bool:
        """Say whether inputs of these lengths get the same frequencies, and so may share a batch."""
        if max(length, other) <= self.beyond:
            return True
        return length == other or (not self.dynamic and min(length, other) > self.beyond)


def reset_dynamic_rope(model: nn.Module) -> None:
    """Reset dynamic RoPE, which otherwise keeps the frequencies of the longest input that it has seen."""
    for module in model.modules():
        if not hasattr(module, "original_max_seq_len"):
            continue
        for name, original in list(module.named_buffers(recurse=False)):
            if name.endswith("original_inv_freq"):
                layer_type = name.removesuffix("original_inv_freq")
                module.register_buffer(f"{layer_type}inv_freq", original.clone(), persistent=False)
                setattr(module, f"{layer_type}max_seq_len_cached", module.original_max_seq_len)


def _ropes(config: Any) -> list[dict[str, Any]]:
    """List a model's RoPE parameters. It has one set, or one for each type of layer."""
    given = getattr(config, "rope_parameters", None) or {}
    return [rope for rope in (given, *given.values()) if isinstance(rope, dict) and "rope_type" in rope]
