"""Swapping heads with every shortcut, on every family, against plain hooks on one sequence at a time."""

import copy

import connection_hooks
import families
import hooks
import numpy as np
import pytest
import torch
import transformers
from torch.utils.flop_counter import FlopCounterMode

from attnwh.analysis.interventions import sweep as sweeping
from attnwh.analysis.interventions.replacements import Recorder
from attnwh.analysis.interventions.sweep import sweep
from attnwh.analysis.interventions.trial import Trial
from attnwh.models.answer_inputs import AnswerTokens, ScoredInput
from attnwh.models.answer_scores import Answers
from attnwh.models.batches import pad
from attnwh.models.network.swap import MLP, Swap
from attnwh.models.scoring import RIGHT, WRONG, Targets

CLEAN = [[*range(9, 24), 3], [*range(40, 51), 3]]
CORRUPT = [[*ids[:7], 60, *ids[8:]] for ids in CLEAN]
ANSWER, FOIL = 30, 31
CLASSIFIERS = ["t5", "bart", "xlnet", "mpnet", "deberta-v2"]


def trial_of(network, sequences, labels=False, answer=(ANSWER,)):
    own = [
        ScoredInput(n, ids, [0] * len(ids), [], AnswerTokens([answer] if answer else [], [[FOIL]]), len(ids) - 1)
        for n, ids in enumerate(sequences)
    ]
    batch = pad(network, dict(enumerate(own[:1] if network.padding == "never" else own)), budget=100)
    own = own[: len(batch.seqs)]
    targets = Targets(torch.ones(len(own), dtype=int)) if labels else Answers.of(batch, own)
    return Trial(own, batch.inputs, targets, network.with_files, 100)


def swap_from(network, trial, part):
    recording, found = network.recording(part, network.layers)
    trial.score(recording)
    return Swap(part, found)


def margin_of(scores):
    return np.nan_to_num(scores[..., RIGHT, :], neginf=0) - scores[..., WRONG, :]


def margins(network, trial, swap, sets, start=0):
    return margin_of(sweep(network, trial, swap, sets, lambda _: None, start))


@pytest.mark.parametrize("family", [family for family in families.ALL if family != "marian"])  # which scores nothing
def test_a_runs_own_outputs_change_nothing_and_anothers_are_as_with_hooks(family):
    labels = family in CLASSIFIERS
    model = families.make(family, transformers.AutoModelForSequenceClassification if labels else None, num_labels=2)
    model.config.decoder_start_token_id = 0
    plain, network = copy.deepcopy(model), families.network_of(model)
    clean, corrupt = (trial_of(network, each, labels) for each in (CLEAN, CORRUPT))
    swap = swap_from(network, clean, "output")
    intact, same = margins(network, clean, swap, [network.active])
    np.testing.assert_allclose(same, intact, atol=1e-5)
    found = margins(network, corrupt, swap, [[head] for head in network.active], start=7)[1:]
    assert np.ptp(found, axis=0).min() > 1e-4
    if family in ("xlnet", "qwen3_next"):  # the one's projection is no module, and the other has a gate before it
        expected = [margin_of(corrupt.score(network.swapping(swap, [[head]]))) for head in network.active]
        return np.testing.assert_allclose(found, expected, atol=1e-4)

    def score(ids):
        logits = plain(torch.tensor([ids])).logits[0]
        return (logits[1] - logits[0] if labels else logits[-1, ANSWER] - logits[-1, FOIL]).item()

    for number in range(len(network.layers)):
        for n in clean.seqs:
            expected = hooks.patched(plain, score, CLEAN[n], CORRUPT[n], "output", [(number, 2)])
            assert found[4 * number + 2, n] == pytest.approx(expected, abs=2e-4)


@pytest.mark.parametrize("part", ["query", "key", "value", "pattern"])
@pytest.mark.parametrize("family", ["gemma2", "gpt_oss", "deepseek_v3", "modernbert", "lfm2", "diffllama"])
def test_the_shortcuts_change_no_other_part(family, part):
    """With windows, sinks, latent keys, convolutions, and two calls in a layer."""
    network = families.network_of(families.make(family))
    corrupt, swap = trial_of(network, CORRUPT), swap_from(network, trial_of(network, CLEAN), part)
    found = margins(network, corrupt, swap, [[head] for head in network.active], start=7)[1:]
    expected = [margin_of(corrupt.score(network.swapping(swap, [[head]]))) for head in network.active]
    assert np.ptp(found, axis=0).min() > 1e-4
    np.testing.assert_allclose(found, expected, atol=1e-4)


@pytest.mark.parametrize(("dtype", "misled"), [(torch.float32, True), (torch.bfloat16, False)])
def test_a_recurrent_state_is_not_resumed_wrongly_for_foils_alone(dtype, misled, monkeypatch):
    """Bamba goes on from its cache with another result, and no error. Only float32 can show that by its numbers."""
    sizes = {"mamba_n_heads": 4, "mamba_d_head": 16, "mamba_d_state": 4, "mamba_chunk_size": 8, "mamba_n_groups": 1}
    model = families.make("bamba", transformers.AutoModelForCausalLM, attn_layer_indices=[0, 2], **sizes)
    network = families.network_of(model.to(dtype))
    if misled:
        monkeypatch.setattr(sweeping, "can_cache_prefix", lambda network: True)
    else:
        monkeypatch.setattr(sweeping, "same_scores", lambda *_: True)
    clean, corrupt = (trial_of(network, each, answer=()) for each in (CLEAN, CORRUPT))
    swap = swap_from(network, clean, "output")
    found = margins(network, corrupt, swap, [[head] for head in network.active], start=7)[1:]
    expected = [margin_of(corrupt.score(network.swapping(swap, [[head]]))) for head in network.active]
    np.testing.assert_allclose(found, expected, atol=1e-4 if misled else 0.1)


def linear_flops(counter):
    """The work of the linear layers. Whether torch also counts fused attention depends on its version."""
    counts = counter.get_flop_counts()["Global"]
    return counts.get(torch.ops.aten.mm, 0) + counts.get(torch.ops.aten.addmm, 0)


@pytest.mark.parametrize(("family", "share"), [("gpt2", 0.4), ("llama", 0.4), ("bert", 0.6)])
def test_the_shortcuts_are_taken(family, share):
    network = families.network_of(families.make(family, num_attention_heads=16, head_dim=2))
    corrupt, swap = trial_of(network, CORRUPT), swap_from(network, trial_of(network, CLEAN), "output")
    with FlopCounterMode(display=False) as one:
        corrupt.score(network)
    with FlopCounterMode(display=False) as grid:
        margins(network, corrupt, swap, [[head] for head in network.active], start=7)
    assert 0.1 < linear_flops(grid) / linear_flops(one) / 48 < share


@pytest.mark.parametrize("family", ["gpt2", "opt", "gpt_oss", "gptj", "gemma2", "lfm2", "qwen3_next"])
def test_an_mlp_is_swapped_as_with_hooks(family):
    """With flattened tokens, an output that is a tuple, a parallel block, and layers without attention."""
    model = families.make(family)
    plain, network = copy.deepcopy(model), families.network_of(model)
    members = [(layer, head) for layer in (1, 2, 3) for head in range(5) if not head or layer in network.layers]
    _, swap = Recorder(network, "output", members).record(trial_of(network, CLEAN))
    found = margins(network, trial_of(network, CORRUPT), swap, [[member] for member in members], start=7)[1:]
    for number, layer in enumerate(connection_hooks.layers_of(plain), 1):
        mlp, given = connection_hooks.first_module(layer, connection_hooks.MLP_EXITS), []
        with mlp.register_forward_hook(lambda _, __, output, given=given: given.append(output) or given[0]):
            _, logits = (plain(torch.tensor([ids])).logits[0, -1] for ids in (CLEAN[1], CORRUPT[1]))
        expected = (logits[ANSWER] - logits[FOIL]).item()
        assert found[members.index((number, MLP)), 1] == pytest.approx(expected, abs=2e-4)


def test_a_sweep_over_very_many_heads_first_says_what_it_costs(reused, tiny, monkeypatch, capfd):
    rows = [{"text": "so it is", "corrupt": "so is it", "answer": "a"}] * 2
    options = {"corpus": rows, "answer_column": "answer", "annotator": "none"}
    reused.ingest(tiny("gpt2"), run="clean", **options)
    reused.ingest(tiny("gpt2"), run="corrupt", text_column="corrupt", **options)
    monkeypatch.setattr(sweeping, "MANY_SETS", 12)
    reused.ablate("clean")
    reused.patch("clean", "corrupt")
    reused.patch("clean", "corrupt", method="gradient")
    assert capfd.readouterr().err.count("Taking 12 heads in turn runs the model 24 times on a sequence. --limit") == 2
