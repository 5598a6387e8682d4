"""One connection between two components, cut with hooks on named modules of a plain model, one sequence at a time."""

import re
import sys
from contextlib import ExitStack, contextmanager
from unittest.mock import patch

import families
import torch

HEADS = 4
NORM_AFTER_ATTENTION = {"glm4": "post_self_attn_layernorm"}
NORM_AFTER_ATTENTION |= dict.fromkeys(["gemma2", "gemma3_text", "olmo2"], "post_attention_layernorm")
MLP_NAMES = ["mlp", "feed_forward", "ffn", "fc1"]
MLP_EXITS = ["post_feedforward_layernorm", "post_mlp_layernorm", "mlp", "feed_forward", "fc2"]
# The first of these that a layer has. The last two are shared with the attention, in a parallel block.
MLP_NORMS = ["pre_feedforward_layernorm", "post_attention_layernorm", "ln_2", "ffn_norm", "final_layer_norm"]
MLP_NORMS += ["input_layernorm", "ln_1"]


def layers_of(model):
    named = model.named_modules()
    return [module for name, module in named if re.search(r"\.(h|layers)\.\d+$", name) and "vision" not in name]


def first_module(layer, names):
    return next(getattr(layer, name) for name in names if hasattr(layer, name))


def first(output):
    return output[0] if isinstance(output, tuple) else output


def family_of(model):
    return model.config.get_text_config().model_type


def seen(model, ids, module):
    """What a module is given in a plain pass, and what it gives, each [token, width]."""
    found = []

    def keep(_, given, output):
        found.extend(each.reshape(len(ids), -1).clone() for each in (given[0], first(output)))

    with module.register_forward_hook(keep), torch.no_grad():
        model(torch.tensor([ids]))
    return found


def output_of(model, ids, sender):
    """What a sender, such as ("head", 1, 3), adds to the stream."""
    kind, number, head = sender
    layer, factor = layers_of(model)[(number or 1) - 1], getattr(model.config, "residual_multiplier", 1)
    if kind == "embed":
        return seen(model, ids, layer)[0]
    if kind == "mlp":
        return factor * seen(model, ids, first_module(layer, MLP_EXITS))[1]
    (projection,) = (module for module in families.projections(model) if module in set(layer.modules()))
    heads, whole = seen(model, ids, projection)
    own = heads * (torch.arange(heads.shape[1]) * HEADS // heads.shape[1] == head - 1)
    with torch.no_grad():
        written = projection(own) - projection(0 * own)
        if norm := NORM_AFTER_ATTENTION.get(family_of(model)):
            written = written * getattr(layer, norm)(whole) / whole
    return factor * written


def shifting(module, shift):
    return module.register_forward_pre_hook(lambda _, given: (given[0] + shift, *given[1:]))


@contextmanager
def attending(layer, edit):
    """Pass a layer's queries, keys and values, one set for each head, through `edit`."""
    code = sys.modules[type(layer).__module__]
    plain = code.eager_attention_forward

    def attend(module, query, key, value, *more, **keywords):
        if module not in set(layer.modules()):
            return plain(module, query, key, value, *more, **keywords)
        each = [tensor.repeat_interleave(HEADS // tensor.shape[1], 1) for tensor in (query, key, value)]
        with patch.object(module, "num_key_value_groups", 1, create=True):
            return plain(module, *edit(each), *more, **keywords)

    with patch.object(code, "eager_attention_forward", attend):
        yield


@contextmanager
def receiving(model, ids, receiver, input, shift):
    """Add a shift to one input of one receiver, in the pass over `ids` that runs in this context."""
    kind, number, head = receiver
    layer = layers_of(model)[(number or 0) - 1]
    with ExitStack() as hooks:
        if kind == "logits":
            hooks.enter_context(layer.register_forward_hook(lambda _, __, output: _added(output, shift)))
        elif kind == "mlp" and family_of(model) == "olmo2":
            hooks.enter_context(shifting(layer.mlp, shift))
        elif kind == "mlp":
            norm, read = first_module(layer, MLP_NORMS), []
            hooks.enter_context(norm.register_forward_pre_hook(lambda _, given: read.append(given[0])))
            mlp = first_module(layer, MLP_NAMES)
            hooks.enter_context(mlp.register_forward_pre_hook(lambda _, __: norm.forward(read[0] + shift)))
        else:
            shifted, part = [], ["query", "key", "value"].index(input)
            with shifting(layer, shift), attending(layer, lambda each: shifted.extend(each) or each):
                model(torch.tensor([ids]))

            def put(each):
                each[part] = torch.where(torch.arange(HEADS)[:, None, None] == head - 1, shifted[part], each[part])
                return each

            hooks.enter_context(attending(layer, put))
        yield


def _added(output, shift):
    return (output[0] + shift, *output[1:]) if isinstance(output, tuple) else output + shift


def effect(model, score, clean, corrupt, sender, receiver, input):
    """How much of the `score` of the clean input is lost by cutting one connection."""
    shift = output_of(model, corrupt, sender) - output_of(model, clean, sender)
    with torch.no_grad():
        intact = score(clean)
        with receiving(model, clean, receiver, input, shift):
            return (intact - score(clean)).item()


def estimate(model, score, clean, corrupt, sender, receiver, input, steps):
    """The estimate of `effect` by integrated gradients."""
    difference = output_of(model, clean, sender) - output_of(model, corrupt, sender)
    back = output_of(model, corrupt, ("embed", None, None)) - output_of(model, clean, ("embed", None, None))
    slopes = []
    for share in [(step + 0.5) / steps for step in range(steps)] or [1]:
        amount = torch.zeros((), requires_grad=True)
        with (
            shifting(layers_of(model)[0], (1 - share) * back),
            receiving(model, clean, receiver, input, amount * difference),
        ):
            slopes += torch.autograd.grad(score(clean), amount)
    return torch.stack(slopes).mean().item()
