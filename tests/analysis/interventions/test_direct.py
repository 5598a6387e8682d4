"""Direct effects, against a decomposition of the residual stream written out for each kind of block."""

import copy

import families
import numpy as np
import pytest
import torch
import transformers
from helpers import tuples

from attnwh import AttnwhError
from attnwh.analysis.interventions.stream import Stream
from attnwh.models.network.inputs import Inputs
from attnwh.models.scoring import UNSCORED, Targets

IDS = list(range(9, 20))
ANSWER, FOIL = 30, 31
NO_STREAM = {*families.MASKED, "olmo2", "gemma2", "gemma3_text", "gemma3", "glm4"}


def trained(model):
    """A new model's norms and biases are 1 and 0, which would hide a slip."""
    for weight in model.parameters():
        if weight.ndim == 1:
            weight.data += 0.3 * torch.randn(len(weight))
    return model


def terms(model, ids, answer, foil):
    """Of a GPT-2 or a Llama: what the heads [layer, head], MLPs, embeddings and biases add to a logit difference."""
    gpt2, seen = model.config.model_type == "gpt2", {}
    layers, norm = (model.base_model.h, model.base_model.ln_f) if gpt2 else (model.model.layers, model.model.norm)
    projections = families.projections(model)
    for module in [*projections, *(layer.mlp for layer in layers), layers[0], norm]:
        module.register_forward_hook(lambda module, given, output: seen.update({module: (given[0][0, -1], output[0])}))
    logits, unembedding = model(torch.tensor([ids])).logits[0, -1], model.lm_head.weight
    direction = unembedding[answer] - unembedding[foil]

    def centred(state):
        return state - state.mean(-1, keepdim=True) if gpt2 else state

    def read(state):
        scale = (centred(seen[norm][0]).square().mean() + (norm.eps if gpt2 else norm.variance_epsilon)).rsqrt()
        return (centred(state) * scale * norm.weight) @ direction

    weights = [own.weight if gpt2 else own.weight.T for own in projections]
    heads = [
        (seen[own][0][:, None] * w).unflatten(0, (4, -1)).sum(1) for own, w in zip(projections, weights, strict=True)
    ]
    mlps = sum(read(seen[layer.mlp][1][-1]) for layer in layers)
    biases = sum(read(own.bias) for own in projections) + norm.bias @ direction if gpt2 else 0
    rest = mlps + read(seen[layers[0]][0]) + biases
    return read(torch.stack(heads)).detach().numpy(), rest.item(), (logits[answer] - logits[foil]).item()


@pytest.mark.parametrize("family", ["gpt2", "llama"])
def test_heads_mlps_embeddings_and_biases_add_up(warehouse, tiny, family):
    model = trained(transformers.AutoModelForCausalLM.from_pretrained(tiny(family)))
    rows = [("it is the", "sea", "and"), ("and so on to", "the", "a"), ("so", "xa", "xb")]
    rows = [dict(zip(("text", "answer", "foil"), row, strict=True)) for row in rows]
    folder = families.save(model, f"trained-{family}", transformers.AutoTokenizer.from_pretrained(tiny(family)))
    warehouse.ingest(folder, run=family, corpus=rows, answer_column="answer", foil_column="foil", annotator="none")
    assert "1 sequence left out" in warehouse.analyze.direct(family).text
    query = "SELECT seq, token_ids, answer_ids[1], foil_ids[1] FROM sequences JOIN predictions USING (run, seq)"
    found = {}
    for seq, *given in tuples(warehouse, f"{query} WHERE seq < 2"):
        heads, rest, whole = terms(model, *given)
        own = "SELECT effect, logit_difference FROM direct_sequences WHERE seq = ? ORDER BY layer, head"
        found[seq], differences = np.transpose(tuples(warehouse, own, [seq]))
        np.testing.assert_allclose(found[seq], heads.ravel(), atol=1e-4)
        np.testing.assert_allclose([found[seq].sum() + rest, *differences], whole, atol=2e-4)
    means = tuples(warehouse, "SELECT effect, stderr FROM head_direct_effect ORDER BY layer, head")
    np.testing.assert_allclose(np.transpose(means), [(found[0] + found[1]) / 2, abs(found[0] - found[1]) / 2])


@pytest.mark.parametrize("family", [*families.CAUSAL, "gemma3", *families.MASKED, "bloom", "mpt", "gpt_neo"])
def test_every_family_is_right_or_refused(family):
    """The first layer's head 3 is replayed into a stream that is otherwise as it was, and so is the norm's scale."""
    model = trained(families.make(family, logits_scaling=3.0))
    plain, network = copy.deepcopy(model), families.network_of(model)
    if family in NO_STREAM:
        with pytest.raises(AttnwhError, match="do not add straight into its logits"):
            Stream(network)
        return
    ids, foils = torch.full((2, 1, len(IDS)), UNSCORED)
    ids[0, -1], foils[0, -1] = ANSWER, FOIL
    inputs = Inputs.of_tokens(torch.tensor([IDS]))
    (difference,), found = Stream(network).terms(inputs, Targets(ids, foils))
    seen, projection = {}, families.projections(plain)[0]
    for module in plain.modules():
        if module is projection or type(module).__name__.endswith("Norm"):
            module.register_forward_pre_hook(lambda module, given: seen.update({module: given[0]}))
    logits = plain(torch.tensor([IDS])).logits[0, -1]
    assert difference == pytest.approx((logits[ANSWER] - logits[FOIL]).item(), abs=1e-4)
    norm, last = list(seen.items())[-1]
    heads, last = seen[projection].reshape(len(IDS), -1)[-1], last[0, -1]
    written = projection(heads * (torch.arange(len(heads)) * 4 // len(heads) == 2)) - projection(0 * heads)
    centre = (lambda state: state) if "RMS" in type(norm).__name__ else (lambda state: state - state.mean())
    gain = centre(written).square().mean().sqrt() / centre(last).square().mean().sqrt()
    unembedding = plain.get_output_embeddings().weight
    expected = gain * (norm(100 * written) - norm(0 * written)) @ (unembedding[ANSWER] - unembedding[FOIL])
    scale = {"granite": 1 / 3, "cohere": getattr(plain.config, "logit_scale", 1)}.get(family, 1)
    assert found[min(network.layers) - 1, 2, 0] == pytest.approx(scale * expected.item(), rel=2e-3, abs=1e-5)


def test_it_needs_a_foil(warehouse, tiny):
    warehouse.ingest(tiny("gpt2"), corpus=[{"text": "it is", "answer": "so"}], answer_column="answer", annotator="none")
    with pytest.raises(AttnwhError, match="has no foils"):
        warehouse.analyze.direct("gpt2")
