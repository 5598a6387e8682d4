"""An encoder-decoder's decoder and cross-attention, against transformers' own on one pair at a time."""

import math

import numpy as np
import pytest
import seq2seq
import torch
import transformers
from helpers import contents, stored_matrices, tuples, value
from seq2seq import LANGUAGES, TEXTS, forced

from attnwh import AttnwhError
from attnwh.models.tap import blocks

pytestmark = pytest.mark.filterwarnings("ignore:Recommended")
# A long source with a short target, and the reverse. Two have sides of one length, which hides no wrong mask.
PAIRS = [(TEXTS[0], "So."), ("No", TEXTS[3]), (TEXTS[4], TEXTS[5]), ("it is", "it is"), (TEXTS[3], "Go on")]
ROWS = [{"text": source, "target": target} for source, target in PAIRS]
GIVEN = {"corpus": ROWS, "target_column": "target", "annotator": "none"}
EXACT = {"level": "token", "precision": "float32"}
FAMILIES = ["t5", "bart", "marian", "m2m_100", "mbart", "switch_transformers", "nllb-moe"]
FAMILIES += ["longt5", "mvp"]  # which are read through the fallback


def languages(family):
    return {"lang": "de", "target_lang": "fr"} if family in LANGUAGES else {}


def assert_attends_as(warehouse, run, folder, pairs):
    stored, stack = stored_matrices(warehouse, run), value(warehouse, "SELECT stack FROM runs WHERE run = ?", [run])
    bits = dict(
        tuples(
            warehouse,
            "SELECT seq, list(surprisal ORDER BY idx) FROM words WHERE run = ? AND idx >= 0 GROUP BY seq",
            [run],
        )
    )
    for seq, pair in enumerate(pairs):
        output, given = forced(folder, *pair)
        expected = torch.cat(output.cross_attentions if stack == "cross" else output.decoder_attentions).numpy()
        first = given.input_ids.shape[1] * (stack == "cross")
        assert np.isnan(stored[seq][:, :, :first]).all()
        np.testing.assert_allclose(np.nan_to_num(stored[seq][:, :, first:]), expected, atol=3e-5)
        nats = torch.nn.functional.cross_entropy(output.logits[0], given.labels[0], reduction="none")[:-1]
        assert bits[seq] == pytest.approx([None] * (first + 1) + (nats / math.log(2)).tolist(), abs=1e-3)


@pytest.mark.parametrize("family", FAMILIES)
def test_both_attentions_and_the_surprisal_are_transformers_own(reused, translator, family):
    for stack in ("cross", "decoder"):
        reused.ingest(translator(family), stack=stack, **GIVEN, **EXACT, **languages(family))
        assert_attends_as(reused, f"{family}-{stack}", translator(family), PAIRS)
    assert tuples(reused, "SELECT stack, causal, layers, heads FROM runs ORDER BY stack") == [
        ("cross", False, 2, 4),
        ("decoder", True, 2, 4),
    ]


@pytest.mark.parametrize(
    "capacity",
    [{"moe_eval_capacity_token_fraction": 0.8}, {"moe_eval_capacity_token_fraction": -1.0, "expert_capacity": 16}],
)
def test_sequences_do_not_compete_for_an_experts_capacity(reused, tmp_path, capacity):
    folder = seq2seq.save("nllb-moe", tmp_path / "experts", **capacity)
    reused.ingest(folder, stack="cross", run="r", **GIVEN | {"corpus": ROWS * 3}, **EXACT)
    assert_attends_as(reused, "r", folder, PAIRS * 3)


def test_fsmts_encoder_is_read_and_its_decoder_is_refused_by_name(reused, tmp_path):
    folder = seq2seq.save("fsmt", tmp_path / "fsmt")
    reused.ingest(folder, corpus=[source for source, _ in PAIRS * 2], annotator="none", run="r", **EXACT)
    (model, tokenizer), stored = seq2seq.load(folder), stored_matrices(reused, "r")
    for seq, (source, _) in enumerate(PAIRS * 2):
        output = model.get_encoder()(tokenizer(source, return_tensors="pt").input_ids, output_attentions=True)
        np.testing.assert_allclose(stored[seq], torch.cat(output.attentions).detach(), atol=3e-5)
    with pytest.raises(AttnwhError, match="fsmt model's attention cannot be stored"):
        reused.ingest(folder, stack="cross", **GIVEN)


@pytest.mark.parametrize("stack", ["cross", "decoder"])
def test_a_long_pair_is_read_in_blocks_and_with_any_kernels(reused, translator, stack, monkeypatch):
    reused.ingest(translator("bart"), stack=stack, run="whole", precision="float32", **GIVEN)
    monkeypatch.setattr(blocks, "CPU_CELLS", 1)
    monkeypatch.setattr(blocks, "FEWEST_ROWS", 3)
    monkeypatch.setattr("attnwh.ingest.extract.summaries.measures.FEWEST_COMPILED", 0)
    reused.ingest(like="whole", corpus=ROWS, run="cut")
    for table in ("attention", "focus", "head_sequences", "span_totals"):
        whole, cut = (
            reused.sql(f"SELECT * EXCLUDE run FROM {table} WHERE run = ? ORDER BY ALL", [run]).pl()
            for run in ("whole", "cut")
        )
        numbers = [column.name for column in whole if column.dtype.is_numeric()]
        np.testing.assert_allclose(cut[numbers].to_numpy(), whole[numbers].to_numpy(), atol=2e-4)
    assert reused.verify().runs == 2


@pytest.mark.parametrize("family", ["t5", "bart", "marian"])
def test_a_prefix_is_special_and_changes_the_first_word_as_it_would_in_the_text(reused, translator, family):
    reused.ingest(translator(family), stack="cross", prefix="say it:", run="r", **GIVEN, **EXACT)
    assert_attends_as(reused, "r", translator(family), [(f"say it: {source}", target) for source, target in PAIRS])
    marked = value(reused, "SELECT list(form ORDER BY idx) FROM words WHERE seq = 3 AND special = 'prefix'")
    assert marked == seq2seq.load(translator(family))[1].tokenize("say it:")
    query = "SELECT DISTINCT trim(text[char_start + 1 : char_end]) FROM words JOIN sequences USING (run, seq)"
    assert {piece for (piece,) in tuples(reused, f"{query} WHERE seq = 1 AND segment = 0 AND word = 1")} <= {
        "",
        "N",
        "o",
        "No",
    }


@pytest.mark.parametrize("family", ["t5", "bart", "m2m_100"])
def test_a_generated_target_is_the_greedy_one_and_takes_the_place_of_a_given_one(reused, translator, family):
    rows = [{"text": source, "text_pair": target} for source, target in PAIRS]
    options = {"annotator": "none", "generate": 6, "run": "r"} | EXACT | languages(family)
    reused.ingest(translator(family), corpus=rows, stack="cross", **options)
    (model, tokenizer), stored = seq2seq.load(translator(family)), stored_matrices(reused, "r")
    query = "SELECT token_ids, end_id, meta->>'reference' FROM sequences JOIN alignments USING (run, seq) ORDER BY seq"
    for seq, ((source, target), (ids, end, kept)) in enumerate(zip(PAIRS, tuples(reused, query), strict=True)):
        given, opening = tokenizer(source, return_tensors="pt").input_ids, tokenizer(text_target="").input_ids[:-1]
        start = torch.tensor([[model.config.decoder_start_token_id, *opening]])
        said = model.generate(given, decoder_input_ids=start, max_new_tokens=6, num_beams=1)
        assert ([*ids, *[end] * (end is not None)], kept) == ([*given[0].tolist(), *said[0].tolist()], target)
        output = model(given, decoder_input_ids=said[:, : len(ids) - given.shape[1]], output_attentions=True)
        np.testing.assert_allclose(
            stored[seq][:, :, given.shape[1] :], torch.cat(output.cross_attentions).detach(), atol=3e-5
        )


def test_a_target_that_ends_is_stored_as_if_it_had_been_given(reused, translator, monkeypatch):
    ids = seq2seq.load(translator("t5"))[1](text_target="It is so.").input_ids
    monkeypatch.setattr("attnwh.models.generation.generate._run", lambda *_, **__: [ids])
    options = {"corpus": [{"text": "the tide", "t": "It is so."}], "stack": "cross", "annotator": "none"}
    reused.ingest(translator("t5"), generate=20, run="own", **options)
    reused.ingest(translator("t5"), target_column="t", run="given", **options)
    tables = ("attention", "focus", "alignments")
    assert contents(reused, "own", tables) == contents(reused, "given", tables)
    spans = "SELECT name, text[char_start + 1 : char_end] FROM spans JOIN sequences USING (run, seq) WHERE run = 'own'"
    assert dict(tuples(reused, spans)) == {"first": "the tide", "second": "It is so.", "generated": "It is so."}


@pytest.mark.parametrize(
    ("options", "source", "target"),
    [
        ({"corpus": [{"text": "so", "text_pair": "it"}]}, "de_DE", "fr_XX"),
        ({"corpus": [{"text": "so", "text_pair": "it"}], "lang": "en_XX", "target_lang": "it"}, "en_XX", "it_IT"),
        ({"corpus": [{"translation": {"en": "so", "nl": "it"}}]}, "en_XX", "nl_XX"),
        (
            {"corpus": [{"translation": {"es": "so", "it": "it"}}], "text_column": "it", "target_lang": "es"},
            "it_IT",
            "es_XX",
        ),
        ({"corpus": ["so"], "lang": "it", "stack": None}, "it_IT", None),
    ],
)
def test_a_language_is_the_flags_else_the_corpus_else_the_saved_one(reused, translator, options, source, target, capfd):
    model, tokenizer = seq2seq.load(translator("mbart"))
    reused.ingest(model, tokenizer=tokenizer, annotator="none", run="r", **{"stack": "cross"} | options)
    marks = tuples(reused, "SELECT form FROM words WHERE form SIMILAR TO '.._..' ORDER BY idx")
    assert marks == [(code,) for code in (source, target) if code]
    assert f"given the text as {source}" in (said := capfd.readouterr().err)
    assert "is not used" not in said


def test_a_run_like_another_may_generate_its_targets(reused, translator, tmp_path, capfd, monkeypatch):
    ids = seq2seq.load(translator("t5"))[1](text_target="So, it.").input_ids
    monkeypatch.setattr("attnwh.models.generation.generate._run", lambda *_, **__: [ids])
    (tmp_path / "c.txt").write_text("so, it ||| it, so\n")
    (tmp_path / "links").write_text("0-0\n")
    reused.ingest(translator("t5"), corpus="c.txt", target_column="target", stack="cross", annotator="none")
    reused.ingest(like="t5-cross", generate=20, run="own")
    assert "is not what it was" not in capfd.readouterr().err
    words = value(reused, "SELECT list(form ORDER BY word) FROM words WHERE run = 'own' AND word > 0")
    assert words == ["so,", "it", "So", ",", "it", "."]
    with pytest.raises(AttnwhError, match="has generated targets"):
        reused.annotate("own", links="links")


def test_each_side_has_the_limit_to_itself(reused, translator):
    rows = [{"text": "the " * n, "target": "of " * m} for n, m in ((7, 7), (8, 1), (1, 8))]
    options = GIVEN | {"corpus": rows, "max_tokens": 8, "stack": "cross"}
    assert reused.ingest(translator("t5"), run="skip", **options).skipped == 2
    reused.ingest(translator("t5"), run="cut", too_long="truncate", **options)
    query = """SELECT source_tokens, len(token_ids) - source_tokens, truncated, end_id IS NULL
        FROM sequences JOIN alignments USING (run, seq) WHERE run = 'cut' ORDER BY seq"""
    assert tuples(reused, query) == [(8, 8, False, False), (8, 2, True, False), (2, 8, True, True)]


def test_kinds_and_chosen_rows_of_a_rectangle(reused, translator):
    model, _ = seq2seq.load(folder := translator("bart"))
    options = {"stack": "cross", "layers": "2"} | GIVEN | EXACT
    for kind in ("norm", "effective"):
        reused.ingest(folder, kind=kind, run=kind, **options)
    reused.ingest(folder, from_last=2, run="last", **options)
    module = model.model.decoder.layers[1].encoder_attn
    output, given = forced(folder, *PAIRS[0])
    with torch.no_grad():
        raw, values = output.cross_attentions[1][0], module.v_proj(output.encoder_last_hidden_state[0])
        values = values.unflatten(1, (4, 8)).transpose(0, 1)
        weighted = raw * (values @ module.out_proj.weight.T.unflatten(0, (4, 8))).norm(dim=2)[:, None]
    expected = {"norm": weighted / weighted.sum(2, keepdim=True), "effective": raw @ values @ values.pinverse()}
    for run, wanted in (expected | {"last": raw[:, -2:]}).items():
        stored = stored_matrices(reused, run)[0][1]
        np.testing.assert_allclose(stored[:, -wanted.shape[1] :], wanted, atol=1e-4)
        assert np.isnan(stored[:, : -wanted.shape[1]]).all()
    assert given.input_ids.shape[1] > 8, "or effective attention would be the raw"
    assert reused.verify().runs == 3


def test_a_run_is_repeated_and_grows_with_its_stack(cli, warehouse, translator, tmp_path):
    (tmp_path / "a.txt").write_text("so it is ||| it is so\n")
    (tmp_path / "b.txt").write_text("of it ||| it\n")
    command = ("ingest", "--model", translator("t5"), "--corpus", "a.txt", "--annotator", "none", "--run", "r")
    planned = cli(*command, "--stack", "cross", "--dry-run")
    assert (planned.code, "nothing is translated" in planned.err) == (0, False)
    assert "nothing is translated" not in cli(*command, "--stack", "cross", "--prefix", "x:").err
    assert "--stack cross" in cli(*command, "--stack", "decoder", "--prefix", "x:").err
    warehouse.ingest(corpus="b.txt", run="r", append=True)
    assert tuples(warehouse, "SELECT seq, count(*) FROM word_alignment GROUP BY seq ORDER BY seq") == [(0, 24), (1, 8)]
    assert "--prefix x: --stack cross" in value(warehouse, "SELECT command FROM runs").replace(" --run r", "")


@pytest.mark.parametrize(
    ("options", "warns"),
    [({}, True), ({"stack": "encoder"}, False), ({"text_column": "text", "pair_column": None}, False)],
)
def test_an_encoder_that_is_given_a_pair_says_that_it_translates_nothing(reused, translator, capfd, options, warns):
    reused.ingest(translator("t5"), corpus=ROWS, annotator="none", **{"pair_column": "target"} | options)
    assert ("give --stack cross or --stack decoder" in capfd.readouterr().err) == warns
    assert value(reused, "SELECT stack FROM runs") == "encoder"
    assert not reused.ingest(like="t5", corpus=ROWS, stack="encoder").written


@pytest.mark.parametrize(
    ("family", "options", "message"),
    [
        ("t5", {"target_column": None}, "needs a target. Give --target-column, or --generate"),
        ("t5", {"stack": None}, "--target-column needs --stack decoder or cross"),
        ("t5", {"stack": None, "target_column": None, "generate": 2}, "For its decoder, give --stack"),
        ("t5", {"kind": "rollout"}, "square matrices"),
        ("t5", {"target_column": None, "as_chat": True}, "has chats"),
        ("t5", {"from_span": "first"}, "covers no word of the target"),
        ("m2m_100", {}, "Give --target-lang a code such as"),
        ("mbart", {"lang": "xx", "target_lang": "fr"}, "xx is not one of its codes"),
        ("gpt2", {}, "GPT2LMHeadModel is not one"),
        ("classifier", {}, "encoder-decoder that generates text.*T5ForSequenceClassification is not one"),
    ],
)
def test_refusals(warehouse, translator, tiny, family, options, message):
    others = {"gpt2": ["gpt2"], "classifier": ["t5", transformers.AutoModelForSequenceClassification]}
    with pytest.raises(AttnwhError, match=message):
        warehouse.ingest(
            tiny(*others[family]) if family in others else translator(family), **{"stack": "cross"} | GIVEN | options
        )
