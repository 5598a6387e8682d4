"""Direct effects, against a decomposition of the residual stream written out for each kind of block."""

import copy

import connection_hooks
import families
import numpy as np
import pytest
import torch
import transformers
from helpers import tuples

from attnwh import AttnwhError
from attnwh.analysis.interventions import direct, task
from attnwh.models.answer_scores import Answers
from attnwh.models.network.inputs import Inputs
from attnwh.models.stream.logit_terms import LogitTerms

IDS = list(range(9, 20))
ANSWER, FOIL = 30, 31
PLAIN = {"answer_column": "answer", "foil_column": "foil", "annotator": "none"}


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
    rest = {f"mlp {number}": read(seen[layer.mlp][1][-1]).item() for number, layer in enumerate(layers, 1)}
    rest["embed"] = read(seen[layers[0]][0]).item()
    rest["bias"] = (sum(read(own.bias) for own in projections) + norm.bias @ direction).item() if gpt2 else 0
    direction = unembedding.T
    every_token = read(torch.stack(heads)).detach().numpy()
    heads = every_token[..., answer] - every_token[..., foil]
    return heads, rest, (logits[answer] - logits[foil]).item(), every_token


@pytest.mark.parametrize("family", ["gpt2", "llama"])
def test_heads_mlps_embeddings_and_biases_add_up(warehouse, tiny, family):
    model = families.trained(transformers.AutoModelForCausalLM.from_pretrained(tiny(family)))
    rows = [("it is the", "sea", "and"), ("and so on to", "the", "a"), ("so", "xa", "xb")]
    rows = [dict(zip(("text", "answer", "foil"), row, strict=True)) for row in rows]
    folder = families.save(model, f"trained-{family}", transformers.AutoTokenizer.from_pretrained(tiny(family)))
    warehouse.ingest(folder, run=family, corpus=rows, answer_column="answer", foil_column="foil", annotator="none")
    assert "1 sequence left out" in warehouse.analyze.direct(family).text
    query = "SELECT seq, token_ids, answer_ids[1], foil_ids[1] FROM sequences JOIN predictions USING (run, seq)"
    found, writes = {}, 0
    for seq, *given in tuples(warehouse, f"{query} WHERE seq < 2"):
        heads, rest, whole, every_token = terms(model, *given)
        writes += (every_token - every_token.mean(2, keepdims=True)) / 2
        own = "SELECT effect, logit_difference FROM direct_sequences WHERE seq = ? ORDER BY layer, head"
        found[seq], differences = np.transpose(tuples(warehouse, own, [seq]))
        np.testing.assert_allclose(found[seq], heads.ravel(), atol=1e-4)
        np.testing.assert_allclose([found[seq].sum() + sum(rest.values()), *differences], whole, atol=2e-4)
        others = tuples(warehouse, "SELECT component, effect FROM direct_other_sequences WHERE seq = ?", [seq])
        assert dict(others) == pytest.approx(rest, abs=1e-4)
    ((total, whole, rows),) = tuples(
        warehouse, "SELECT sum(effect), max(logit_difference), count(*) FROM direct_effects"
    )
    assert (total, rows) == (pytest.approx(whole, abs=2e-4), 12 + 3 + 2)
    for direction, order in {"raises": np.argsort(-writes[1, 2]), "lowers": np.argsort(writes[1, 2])}.items():
        query = "SELECT token_id, logit FROM head_writes WHERE (layer, head) = (2, 3) AND direction = ? ORDER BY rank"
        expected = np.transpose([order[:10], writes[1, 2, order[:10]]])
        np.testing.assert_allclose(tuples(warehouse, query, [direction]), expected, atol=1e-4)
    means = tuples(warehouse, "SELECT effect, stderr FROM head_direct_effect ORDER BY layer, head")
    np.testing.assert_allclose(np.transpose(means), [(found[0] + found[1]) / 2, abs(found[0] - found[1]) / 2])


@pytest.mark.parametrize("family", [*families.CAUSAL, "gemma3", *families.MASKED, "bloom", "mpt", "gpt_neo"])
def test_every_family_is_right_or_refused(family):
    """The first layer's head 3 is replayed into a stream that is otherwise as it was, and so is the norm's scale."""
    model = families.trained(families.make(family, logits_scaling=3.0, final_logit_softcapping=None))
    plain, network = copy.deepcopy(model), families.network_of(model)
    if family in families.MASKED:
        with pytest.raises(AttnwhError, match="do not add straight into its logits"):
            LogitTerms(network)
        return
    wanted = (torch.arange(len(IDS)) == len(IDS) - 1)[None]
    answers = Answers(wanted, torch.tensor([[[ANSWER, FOIL]]]), torch.tensor([[False, True]]))
    splitter = LogitTerms(network)
    found = splitter.of(Inputs.of_tokens(torch.tensor([IDS])), answers)
    (difference,), head = found.difference, ("head", min(network.layers), 3)
    assert found.terms.sum() == pytest.approx(difference, abs=1e-4)
    seen, projection = {}, families.projections(plain)[0]
    for module in plain.modules():
        if module is projection or type(module).__name__.endswith("Norm"):
            module.register_forward_pre_hook(lambda module, given: seen.update({module: given[0]}))
    logits = plain(torch.tensor([IDS])).logits[0, -1]
    assert difference == pytest.approx((logits[ANSWER] - logits[FOIL]).item(), abs=1e-4)
    norm, last = list(seen.items())[-1]
    heads, last = seen[projection].reshape(len(IDS), -1)[-1], last[0, -1]
    written = projection(heads * (torch.arange(len(heads)) * 4 // len(heads) == 2)) - projection(0 * heads)
    if connection_hooks.family_of(plain) in connection_hooks.NORM_AFTER_ATTENTION:
        written = connection_hooks.output_of(plain, IDS, head)[-1]
    centre = (lambda state: state) if "RMS" in type(norm).__name__ else (lambda state: state - state.mean())
    gain = centre(written).square().mean().sqrt() / centre(last).square().mean().sqrt()
    unembedding = plain.get_output_embeddings().weight
    expected = gain * (norm(100 * written) - norm(0 * written)) @ (unembedding[ANSWER] - unembedding[FOIL])
    scale = {"granite": 1 / 3, "cohere": getattr(plain.config, "logit_scale", 1)}.get(family, 1)
    assert found.terms[splitter.components.index(head), 0] == pytest.approx(scale * expected.item(), rel=2e-3, abs=1e-5)


def test_a_list_has_the_mean_of_its_first_tokens(reused, tiny):
    pairs = [(["the", "a"], ["of", "and"]), (["the"], ["of"]), (["a"], ["and"])]
    reused.ingest(tiny("gpt2"), corpus=[{"text": "it is", "answer": a, "foil": b} for a, b in pairs], **PLAIN)
    reused.analyze.direct("gpt2", top_tokens=0)
    query = "SELECT list(effect ORDER BY seq) FROM direct_sequences GROUP BY layer, head"
    of_lists, *of_singles = np.array(tuples(reused, query))[:, 0].T
    np.testing.assert_allclose(of_lists, np.mean(of_singles, axis=0), atol=1e-5)
    assert not tuples(reused, "FROM head_writes")


def test_what_heads_write_is_the_same_after_an_interruption(reused, tiny, monkeypatch):
    rows = [{"text": f"it is {word}", "answer": "the", "foil": "of"} for word in ("so", "in", "on")]
    reused.ingest(tiny("gpt2"), corpus=rows, **PLAIN)
    query = "SELECT token_id, logit FROM head_writes ORDER BY layer, head, direction, rank"
    reused.analyze.direct("gpt2")
    expected, write, written = tuples(reused, query), direct._write_part, []

    def interrupted_once(*given):
        written.append(list(given[2].docs))
        if len(written) == 2:
            raise KeyboardInterrupt
        return write(*given)

    monkeypatch.setattr(task, "PART", 1)
    monkeypatch.setattr(direct, "_write_part", interrupted_once)
    with pytest.raises(KeyboardInterrupt):
        reused.analyze.direct("gpt2")
    reused.analyze.direct("gpt2")
    assert written == [[0], [1], [1], [2]]
    np.testing.assert_allclose(tuples(reused, query), expected, atol=1e-5)


def test_an_older_result_has_its_heads_and_says_what_it_lacks(warehouse, format_6):
    assert tuples(warehouse, "FROM head_direct_effect")
    assert not tuples(warehouse, "FROM direct_effects")
    ((reason,),) = tuples(warehouse, "SELECT reason FROM left_out WHERE relation = 'direct_effects'")
    assert "repeat `attnwh analyze direct`" in reason


def test_it_needs_a_foil(warehouse, tiny):
    warehouse.ingest(tiny("gpt2"), corpus=[{"text": "it is", "answer": "so"}], answer_column="answer", annotator="none")
    with pytest.raises(AttnwhError, match="has no foils"):
        warehouse.analyze.direct("gpt2")
