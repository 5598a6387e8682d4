"""`ablate --block`, against `attention_mask` and against hooks on the softmax."""

import copy

import families
import hooks
import numpy as np
import pytest
import seq2seq
import torch
import transformers
from helpers import tuples

from attnwh import AttnwhError
from attnwh.models.network.inputs import Inputs
from attnwh.models.tap.passes import ScoreBias

SPANS = [{"name": "needle", "start": 3, "end": 8}, {"name": "end", "start": 12, "end": 14}]
ROWS = [
    {"text": "so it is of it", "answer": "tide", "foil": "it", "spans": SPANS},
    {"text": "of is it so of the", "answer": "the", "foil": "a", "spans": SPANS},
    {"text": "it is so", "answer": "the", "foil": "a"},
]
PLAIN = {"annotator": "none", "no_attention": True, "answer_column": "answer", "foil_column": "foil", "run": "r"}
GIVEN = (
    "SELECT token_ids, answer_ids, foil_ids FROM sequences JOIN predictions USING (run, seq) WHERE seq < 2 ORDER BY seq"
)
CHANGES = "SELECT margin_change FROM ablation_sequences WHERE block = ? AND scale = ? ORDER BY seq"
NEEDLE, END = [3, 4], 6  # their tokens, after the one that starts a text
# These count positions over the tokens that are not masked, or mix tokens outside attention, so a mask does more.
COUNTS_UNMASKED = {"opt", "bloom", "lfm2", "qwen3_next"}


@pytest.mark.parametrize("family", [family for family in families.ALL if family not in COUNTS_UNMASKED])
def test_blocking_a_span_in_every_head_is_hiding_it(family):
    model = families.make(family)
    plain, network = families.body_of(copy.deepcopy(model)), families.network_of(model)
    ids, hidden = torch.arange(9, 21)[None], torch.isin(torch.arange(12), torch.tensor([3, 4]))[None]
    bias = ScoreBias({layer: torch.full((4,), -1e4) for layer in network.layers}, ~hidden, hidden)
    with torch.no_grad():
        found = network.biased(bias).run_body(Inputs.of_tokens(ids))[0][~hidden]
        expected, intact = (plain(ids, attention_mask=mask.long())[0][~hidden] for mask in (~hidden, hidden | True))
    assert (expected - intact).abs().max() > 0.01
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-4)


def test_the_command_hides_it_from_the_answer_too(reused, tiny):
    reused.ingest(tiny("llama"), corpus=ROWS, **PLAIN)
    said = reused.ablate("r", block="*:needle").text
    assert "1 sequence left out" in said
    assert "in 12 heads:" in said
    assert tuples(reused, "SELECT span, seq FROM unpatched") == [("*:needle", 2)]
    model = transformers.AutoModelForCausalLM.from_pretrained(tiny("llama"))

    def hiding(ids):
        mask = torch.ones_like(ids).index_fill(1, torch.tensor(NEEDLE), 0)
        return model(ids, attention_mask=mask)

    def margin(run, ids, answer, foil):
        return (hooks.logprob(run, ids, answer) - hooks.logprob(run, ids, foil)).item()

    expected = [margin(hiding, *given) - margin(model, *given) for given in tuples(reused, GIVEN)]
    np.testing.assert_allclose(np.ravel(tuples(reused, CHANGES, ["*:needle", 0])), expected, atol=1e-4)


@pytest.mark.parametrize(("block", "scale"), [("end:needle", 0), ("end:needle", 5), ("end:*", 0.1)])
def test_some_heads_weights_are_scaled_and_renormalised(reused, tiny, block, scale):
    reused.ingest(tiny("gpt2"), corpus=ROWS, **PLAIN)
    reused.ablate("r", block=block, scale=scale, heads="1-2,2-3")
    model = transformers.AutoModelForCausalLM.from_pretrained(tiny("gpt2"), attn_implementation="eager")

    def scaled(number, weights):
        if number < 2:
            row = weights[number + 1, END]
            row[NEEDLE if block == "end:needle" else slice(END)] *= scale
            row /= row.sum()
        return weights

    def change(ids, tokens):
        with hooks.editing(model, "pattern", scaled), torch.no_grad():
            edited = hooks.logprob(model, ids, tokens)
        return (edited - hooks.logprob(model, ids, tokens)).item()

    expected = [change(ids, answer) - change(ids, foil) for ids, answer, foil in tuples(reused, GIVEN)]
    assert np.abs(expected).max() > 1e-3
    np.testing.assert_allclose(np.ravel(tuples(reused, CHANGES, [block, scale])), expected, atol=1e-4)


def test_a_row_that_sees_nothing_else_is_left_as_it_is(reused, tiny):
    rows = [ROWS[0] | {"spans": [{"name": "all", "start": 0, "end": 14}], "answer": "the"}]
    reused.ingest(tiny("gpt2"), corpus=rows, no_bos=True, **PLAIN)
    reused.ablate("r", block="all:all")
    assert tuples(reused, CHANGES, ["all:all", 0]) == [pytest.approx((0,), abs=1e-5)]


def test_a_star_after_the_last_span_has_only_the_answers_further_tokens(reused, tiny):
    reused.ingest(tiny("llama"), corpus=[ROWS[0], ROWS[0] | {"answer": "a"}], **PLAIN)
    reused.ablate("r", block="*:end")
    assert tuples(reused, "SELECT seq FROM unpatched WHERE reason LIKE '%cannot see%'") == [(1,)]
    assert tuples(reused, "SELECT seq FROM ablation_sequences WHERE abs(margin_change) > 1e-4") == [(0,)]


def test_cross_attention_to_a_span_of_the_source(reused, translator):
    rows = [{"text": "so it is of it", "target": "it is so", "spans": SPANS[:1]}]
    reused.ingest(translator("t5"), corpus=rows, pair_column="target", stack="cross", annotator="none", run="r")
    reused.ablate("r", block="*:needle")
    model, _ = seq2seq.load(translator("t5"))
    output, given = seq2seq.forced(translator("t5"), rows[0]["text"], rows[0]["target"])
    mask = given.attention_mask.index_fill(1, torch.tensor([1, 2]), 0)
    hidden = model(encoder_outputs=(output.encoder_last_hidden_state,), attention_mask=mask, labels=given.labels)
    logprobs = [each.logits[0].log_softmax(1).gather(1, given.labels.T).sum().item() for each in (hidden, output)]
    assert tuples(reused, CHANGES, ["*:needle", 0]) == [pytest.approx((logprobs[0] - logprobs[1],), abs=1e-3)]


def test_a_result_is_set_aside_when_its_span_moves(reused, tiny, tmp_path):
    reused.ingest(tiny("gpt2"), corpus=ROWS, **PLAIN)
    for end in (5, 9):
        (tmp_path / "spans.csv").write_text(f"seq,name,start,end\n0,mine,3,{end}\n")
        reused.annotate("r", tmp_path / "spans.csv")
        assert not tuples(reused, "FROM ablations")
        reused.ablate("r", block="*:mine")
        assert tuples(reused, "FROM ablations")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"block": "needle"}, "cannot be read"),
        ({"block": "*:*"}, "cannot be read"),
        ({"block": "*:pin"}, "no span named 'pin' for --block. Its spans are end, needle"),
        ({"block": "needle:end"}, "a causal model cannot see"),
        ({"block": "*:needle", "method": "mean"}, "Drop --method"),
    ],
)
def test_refusals(reused, tiny, options, message):
    reused.ingest(tiny("gpt2"), corpus=ROWS, **PLAIN)
    with pytest.raises(AttnwhError, match=message):
        reused.ablate("r", **options)
