"""Margins and activation patching on plain transformers, one sequence at a time, with hooks on named modules."""

import copy
from contextlib import ExitStack, contextmanager
from unittest.mock import patch

import families
import torch

HEADS = 4
NAMES = {
    "query": ("q_proj", "self.query"),
    "key": ("k_proj", "self.key"),
    "value": ("v_proj", "self.value"),
}


def logprob(model, ids, answer, mask=None):
    """Of an answer's tokens after `ids` or, with a `mask`, in its place."""
    if mask is None:
        first, ids = len(ids) - 1, [*ids, *answer[:-1]]
    else:
        first = ids.index(mask)
        ids = [*ids[:first], *[mask] * len(answer), *ids[first + 1 :]]
    chances = model(torch.tensor([ids])).logits[0].log_softmax(-1)
    return sum(chances[first + n, id] for n, id in enumerate(answer))


def unshared(model):
    """A Llama whose every head has its own copy of its group's keys and values."""
    config = copy.deepcopy(model.config)
    config.num_key_value_heads, group = HEADS, HEADS // config.num_key_value_heads
    weights = {
        name: weight.unflatten(0, (HEADS // group, -1)).repeat_interleave(group, 0).flatten(0, 1)
        for name, weight in model.state_dict().items()
        if "k_proj" in name or "v_proj" in name
    }
    other = type(model)(config).eval()
    other.load_state_dict(model.state_dict() | weights)
    return other


@contextmanager
def editing(model, part, edit):
    """Pass a part of each attention through `edit(number from 0, tensor [head, token, width or key])`, in one pass."""
    numbers, softmax = iter(range(99)), torch.nn.functional.softmax

    def side_by_side(tensor):
        return edit(next(numbers), tensor[0].unflatten(1, (HEADS, -1)).transpose(0, 1)).transpose(0, 1).flatten(1)[None]

    def pattern(*given, **keywords):
        return edit(next(numbers), softmax(*given, **keywords)[0])[None]

    with ExitStack() as hooks:
        if part == "pattern":
            hooks.enter_context(patch("torch.nn.functional.softmax", pattern))
        for module in families.projections(model) if part == "output" else []:
            hooks.enter_context(module.register_forward_pre_hook(lambda _, given: side_by_side(given[0])))
        for name, module in model.named_modules():
            if name.endswith(NAMES.get(part, ())):
                hooks.enter_context(module.register_forward_hook(lambda _, __, output: side_by_side(output)))
        yield


def patched(model, score, giver, taker, part, heads, at=slice(None), share=1.0):
    """The `score` of `taker`, with a part of some heads (from 0) moved a `share` of the way to that of `giver`."""
    given = {}

    def put(number, own):
        own = own.clone()
        for head in (head for layer, head in heads if layer == number):
            own[head, at] += share * (given[number][head, at] - own[head, at])
        return own

    with editing(model, part, given.setdefault), torch.no_grad():
        score(giver)
    with editing(model, part, put):
        return score(taker)
