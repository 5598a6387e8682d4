"""The connections of a model's stream, on every family, against plain hooks."""

import copy

import connection_hooks
import families
import pytest
import torch
import transformers

from attnwh import AttnwhError
from attnwh.models.network.inputs import Inputs
from attnwh.models.stream.blocks import mlp_exits
from attnwh.models.stream.checking import checked_stream
from attnwh.models.stream.connections import Cutting, Differentiating, Slopes
from attnwh.models.stream.passes import StreamPass

CLEAN = list(range(9, 20))
CORRUPT = [*CLEAN[:4], 60, *CLEAN[5:]]
ANSWER, FOIL, LAST = 30, 31, 7
EMBED, LOGITS = ("embed", None, None), ("logits", None, None)
WITH_HOOKS = [*families.CAUSAL, "gemma3"]
PARALLEL = {"cohere", "falcon", "gpt_neox", "gptj", "phi"}


class Case:
    def __init__(self, family, **changes):
        model = families.trained(
            families.make(family, residual_multiplier=0.6 if family == "granite" else 1, **changes)
        )
        self.plain, self.network = copy.deepcopy(model), families.network_of(model)
        self.stream = checked_stream(self.network).stream
        self.last = LAST if self.network.causal else len(CLEAN)
        clean, corrupt = StreamPass(self.stream, self.last), StreamPass(self.stream, self.last)
        self.clean, self.corrupt = self.margin(clean, CLEAN).item(), self.margin(corrupt, CORRUPT).item()
        self.outputs = clean.outputs, corrupt.outputs

    def margin(self, watching, ids=CLEAN):
        logits = watching.on(self.network).forward(Inputs.of_tokens(torch.tensor([ids]))).logits[0, -1]
        return logits[ANSWER] - logits[FOIL]

    def plain_margin(self, ids):
        logits = self.plain(torch.tensor([ids])).logits[0, -1]
        return logits[ANSWER] - logits[FOIL]

    def with_cut(self, cut):
        return self.margin(Cutting(self.stream, self.outputs[1], cut)).item()

    def place(self, sender, receiver, input):
        return [each[:2] for each in self.stream.receivers].index((receiver, input)), self.stream.senders.index(sender)

    def estimates(self, shares):
        slopes = Slopes(self.stream, *self.outputs)
        for share in shares:
            moved = Differentiating(slopes, share)
            torch.autograd.grad(self.margin(moved), moved.embeddings)
        return slopes.sums[0] / len(shares)


@pytest.mark.parametrize("family", WITH_HOOKS)
def test_a_connection_and_its_estimate_are_those_of_hooks(family):
    case = Case(family)
    head = ("head", min(case.network.layers), 2)
    connections = [
        (head, ("head", 3, 4), "key"),
        (("mlp", 1, None), ("head", 3, 1), "value"),
        (EMBED, ("head", 3, 2), "value"),
        (head, ("mlp", 3, None), "mlp"),
        (("head", 3, 3), LOGITS, "logits"),
    ]
    if family != "qwen3_next":  # whose query comes with a gate, which these hooks do not reach
        connections.append((("mlp", 2, None), ("head", 3, 3), "query"))
    estimates, largest = case.estimates([0.25, 0.75]), 0
    for connection in connections:
        cut = torch.zeros_like(case.stream.connections())
        cut[case.place(*connection)] = True
        expected = connection_hooks.effect(case.plain, case.plain_margin, CLEAN, CORRUPT, *connection)
        assert case.clean - case.with_cut(cut) == pytest.approx(expected, rel=2e-3, abs=2e-5), connection
        estimate = connection_hooks.estimate(case.plain, case.plain_margin, CLEAN, CORRUPT, *connection, steps=2)
        assert estimates[case.place(*connection)].item() == pytest.approx(estimate, rel=2e-3, abs=2e-5), connection
        largest = max(largest, abs(expected))
    assert largest > 1e-3
    # In a parallel block, the MLP does not see its own layer's heads.
    assert case.stream.connections()[case.place(("head", 3, 1), ("mlp", 3, None), "mlp")] == (family not in PARALLEL)


@pytest.mark.parametrize("family", [*WITH_HOOKS, "bloom", "mpt", "gpt_neo", "modernbert", "esm"])
def test_all_connections_give_the_clean_metric_and_none_the_corrupt(family):
    case = Case(family)
    clean, corrupt = (case.plain_margin(ids).item() for ids in (CLEAN, CORRUPT))
    every = case.stream.connections()
    assert abs(clean - corrupt) > 1e-3
    assert case.with_cut(every & False) == pytest.approx(clean, abs=1e-4)
    assert case.with_cut(every) == pytest.approx(corrupt, abs=1e-4)
    # Cutting only what leaves the embeddings makes every later component compute its corrupt output for itself.
    from_embeddings = every & (torch.arange(every.shape[1]) == 0)
    assert case.with_cut(from_embeddings) == pytest.approx(corrupt, abs=1e-4)

    # So the slopes of those connections add up to the slope of the whole embedding.
    amount = torch.zeros((), requires_grad=True)
    own, other = (case.plain.get_input_embeddings()(torch.tensor([ids])) for ids in (CLEAN, CORRUPT))
    if family not in ("bloom", "modernbert", "esm"):  # which normalise or rescale their embeddings
        moved = own + amount * (own - other)
        with case.plain.get_input_embeddings().register_forward_hook(lambda *_: moved):
            (slope,) = torch.autograd.grad(case.plain_margin(CLEAN), amount)
        assert case.estimates([1])[:, 0].sum().item() == pytest.approx(slope.item(), rel=2e-3, abs=1e-4)


def test_an_adapter_that_is_not_merged_counts():
    import peft

    model = families.make("llama")
    lora = peft.LoraConfig(target_modules=["k_proj", "o_proj"], init_lora_weights=False)
    network = families.network_of(peft.inject_adapter_in_model(lora, model).eval())
    assert int(checked_stream(network).stream.connections().sum()) == 262


@pytest.mark.parametrize(
    ("family", "changes", "reason"),
    [
        ("bert", {}, "normalises or scales the sum"),
        ("albert", {}, "not a list of modules"),
        ("xlnet", {}, "normalises or scales the sum"),
        ("diffllama", {}, "two sets of values"),
        ("opt", {"do_layer_norm_before": False}, "normalises or scales the sum"),
        ("bloom", {"apply_residual_connection_post_layernorm": True}, "normalises or scales the sum"),
    ],
)
def test_other_models_are_refused_by_name(family, changes, reason):
    with pytest.raises(AttnwhError, match=f"a {family} model has none: .*{reason}"):
        checked_stream(families.network_of(families.make(family, **changes)))


def test_a_path_around_the_stream_is_refused():
    """Here the last layer's MLP also reads the token ids, as layers with their own embeddings do."""
    network, ids = families.network_of(families.make("llama")), []
    network.body.embed_tokens.register_forward_pre_hook(lambda _, given: ids.append(given[0]))
    network.body.layers[2].mlp.up_proj.register_forward_hook(lambda _, __, output: output + ids[-1][..., None] % 2)
    with pytest.raises(AttnwhError, match="something passes between its layers"):
        checked_stream(network)


@pytest.mark.parametrize(
    ("family", "name"),
    [("bert", "output.dense"), ("gemma2", "post_feedforward_layernorm"), ("opt", "fc2"), ("lfm2", "feed_forward")],
)
def test_the_mlps_are_found(family, name):
    network = families.network_of(families.make(family))
    expected = {number: [layer.get_submodule(name)] for number, layer in enumerate(network.anatomy.stack, 1)}
    assert mlp_exits(network) == expected


def test_a_classifier_has_a_stream_too():
    model = families.make("llama", transformers.AutoModelForSequenceClassification)
    assert len(checked_stream(families.network_of(model)).stream.senders) == 16
