"""Ablation, blocking, patching and fitted scorers on images and sound, against hooks on plain transformers."""

from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

import media_reference as plain
import numpy as np
import pytest
import tiny_media
import torch
from helpers import tuples, value

import attnwh
from attnwh import AttnwhError

HEADS = [(layer, head) for layer in (1, 2) for head in (1, 2, 3, 4)]
ANSWERED = {"template": "{image}{question}", "as_chat": True, "annotator": "none"}
ANSWERED |= {"answer_column": "answer", "foil_column": "foil", "no_space": True}


class Case:
    """One family's clean and corrupt runs, and the same inputs for the plain model."""

    def __init__(self, family, warehouse, folder):
        self.family, (self.model, self.processor) = family, tiny_media.build(family)
        self.inputs = {}
        for seed, run in [(0, "clean"), (50, "corrupt")]:
            if family.startswith("w"):
                clips = plain.write_clips(run, seed)
                corpus, options = [{"audio": clip, "label": "cat"} for clip in clips], {}
                self.inputs[run] = [dict(plain.sound_inputs(self.processor, clip)) for clip in clips]
            else:
                corpus = [row | {"answer": "a", "foil": "b"} for row in plain.write_pictures(seed, run)[1]]
                for row in corpus if run == "corrupt" else []:  # its text differs too, but only after the picture
                    row["question"] = row["question"].replace("?", "!")
                options = {} if family == "vit" else ANSWERED
                self.inputs[run] = [self._picture_inputs(row) for row in corpus]
            if family == "whisper":
                options = {"lang": "en"}
                for inputs, (_, words) in zip(self.inputs[run], plain.CLIPS, strict=True):
                    inputs["ids"] = plain.transcript_ids(self.processor, words)
            warehouse.ingest(folder, corpus=corpus, run=run, **options)
        ending = {"whisper": "encoder_attn.out_proj", "wav2vec2-masked": "attention.out_proj"}.get(family, "o_proj")
        self.projections = [module for name, module in self.model.named_modules() if name.endswith(ending)]
        assert len(self.projections) == 2

    def _picture_inputs(self, row):
        if self.family == "vit":
            return dict(plain.picture_inputs(self.processor, row["image"]))
        return dict(plain.chat_inputs(self.processor, [row["image"], row["question"]], prompt=True))

    @torch.no_grad()
    def margin(self, inputs):
        if self.family == "whisper":
            ids, features = inputs["ids"], inputs["input_features"]
            chances = self.model(features, decoder_input_ids=ids[:, :-1]).logits[0].log_softmax(1)
            return chances.gather(1, ids[0, 1:, None]).sum().item()
        logits = self.model(**inputs).logits[0]
        if logits.ndim == 1:
            return (logits[0] - logits[1:].max()).item()
        answer, foil = self.processor.tokenizer.convert_tokens_to_ids(["a", "b"])
        return (logits[-1, answer] - logits[-1, foil]).item()

    def outputs(self, inputs, layer):
        seen = []
        with self.projections[layer - 1].register_forward_pre_hook(lambda _, given: seen.append(given[0])):
            self.margin(inputs)
        return seen[0]

    def margin_with(self, inputs, layer, head, donor=None, tokens=slice(None)):
        """With a head's output at some tokens taken from the `donor` input, or else set to 0."""
        other, columns = self.outputs(donor, layer) if donor else None, slice(8 * head - 8, 8 * head)

        def edit(_, given):
            outputs = given[0].clone()
            outputs[:, tokens, columns] = 0 if other is None else other[:, tokens, columns]
            return outputs

        with self.projections[layer - 1].register_forward_pre_hook(edit):
            return self.margin(inputs)


@pytest.mark.parametrize("family", ["vit", *tiny_media.VISION_LANGUAGE, "whisper", "wav2vec2-masked"])
def test_ablating_and_patching_each_head(reused, media_model, family):
    case = Case(family, reused, media_model(family))
    clean, corrupt = case.inputs["clean"], case.inputs["corrupt"]
    reused.ablate("clean")
    expected = [case.margin_with(each, *head) - case.margin(each) for head in HEADS for each in clean]
    found = value(reused, "SELECT list(margin_change ORDER BY layer, head, seq) FROM ablation_sequences")
    assert found == pytest.approx(expected, abs=2e-3)
    reused.patch("clean", "corrupt")
    pairs = list(zip(clean, corrupt, strict=True))
    expected = [case.margin_with(b, *head, donor=a) - case.margin(b) for head in HEADS for a, b in pairs]
    assert np.abs(expected).max() > 0.02
    query = "SELECT list(metric_change ORDER BY layer, head, seq) FROM patching_sequences WHERE method = ?"
    assert value(reused, query, ["exact"]) == pytest.approx(expected, abs=2e-3)
    reused.patch("clean", "corrupt", method="gradient")
    assert np.corrcoef(value(reused, query, ["gradient"]), expected)[0, 1] > 0.5


def test_patching_at_a_region(reused, media_model):
    case = Case("vit", reused, media_model("vit"))
    reused.patch("clean", "corrupt", at="object", heads="1-2")
    objects = value(reused, "SELECT list(positions ORDER BY seq) FROM spans WHERE run = 'clean' AND name = 'object'")
    triples = zip(case.inputs["clean"], case.inputs["corrupt"], objects, strict=True)
    expected = [case.margin_with(b, 1, 2, a, idx) - case.margin(b) for a, b, idx in triples]
    assert value(reused, "SELECT list(metric_change ORDER BY seq) FROM patching_sequences") == pytest.approx(
        expected, abs=1e-4
    )


@contextmanager
def blocking(rows, keys, size):
    """Hide some keys from some rows, in every attention over `size` keys."""
    softmax = torch.nn.functional.softmax

    def hiding(scores, *given, **options):
        if scores.shape[-1] == size:
            scores = scores.clone()
            scores[0, :, torch.tensor(rows)[:, None], keys] = -torch.inf
        return softmax(scores, *given, **options)

    with patch("torch.nn.functional.softmax", hiding):
        yield


@pytest.mark.parametrize(("family", "source"), [("vit", "cls"), ("llava", "question"), ("gemma3", "question")])
def test_blocking_attention_to_a_region(reused, media_model, family, source):
    case = Case(family, reused, media_model(family))
    reused.ablate("clean", block=f"{source}:object")
    query = """
        SELECT list(token) FROM internal.token_cells JOIN span_words USING (run, seq, idx)
        WHERE run = 'clean' AND seq = ? AND name = ?"""
    expected = []
    for seq, inputs in enumerate(case.inputs["clean"]):
        size = 17 if family == "vit" else inputs["input_ids"].shape[1]
        with blocking(*(value(reused, query, [seq, name]) for name in (source, "object")), size):
            blocked = case.margin(inputs)
        expected.append(blocked - case.margin(inputs))
    assert np.abs(expected).max() > 0.01
    found = value(reused, "SELECT list(margin_change ORDER BY seq) FROM ablation_sequences")
    assert found == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("family", ["llava", "gemma3"])
def test_direct_effects_add_up_to_the_margin(reused, media_model, family):
    case = Case(family, reused, media_model(family))
    reused.analyze.direct("clean")
    margin = np.mean([case.margin(each) for each in case.inputs["clean"]])
    assert value(reused, "SELECT sum(effect) FROM direct_effects") == pytest.approx(margin, abs=1e-3)


@pytest.mark.parametrize("family", ["vit", "llava"])
def test_a_circuit_between_two_pictures(reused, media_model, family):
    """The last MLP feeds only the logits. The first layer's values are fed only by the embeddings of all kinds."""
    Case(family, reused, media_model(family))
    reused.circuit("clean", "corrupt", confirm=1000)
    for name, part, connection in [
        ("mlp 2", "output", ["mlp 2", "logits", "logits"]),
        ("1-1", "value", ["embed", "1-1", "value"]),
    ]:
        reused.patch("clean", "corrupt", heads=name, part=part, direction="break")
        effect = value(reused, "SELECT effect FROM connections WHERE [sender, receiver, input] = ?", [connection])
        assert abs(effect) > 0.01
        assert effect == pytest.approx(value(reused, "SELECT effect FROM patchings WHERE part = ?", [part]), abs=1e-3)


def test_pictures_whose_patches_do_not_line_up_are_left_out(reused, media_model):
    _, rows = plain.write_pictures()
    rows = [row | {"answer": "a", "foil": "b"} for row in rows]
    reused.ingest(media_model("qwen2-vl"), corpus=rows, run="clean", **ANSWERED)
    reused.ingest(like="clean", corpus=[*rows[:3], rows[3] | {"image": "rows-2.png"}], run="corrupt")
    reused.patch("clean", "corrupt", heads="1-1")
    assert tuples(reused, "SELECT seq FROM unpatched") == [(3,)]


@pytest.mark.parametrize("examples", ["sequences", "regions"])
def test_a_scorer_of_pictures_repeats_its_fit(reused, media_model, examples):
    rows = []
    for number in range(30):
        tiny_media.picture(40, 40, number).save(f"{number}.png")
        halves = [{"name": "half", "box": [left, 0, left + 20, 40]} for left in (0, 20)]
        spans = [*halves, {"name": "mark", "box": [20 * (number % 2), 0, 20 * (number % 2) + 10, 10]}]
        rows.append({"image": f"{number}.png", "odd": number % 2, "spans": spans})
    corpus = plain.write_rows(rows)
    reused.ingest(media_model("dinov2"), corpus=corpus, run="r", from_span="cls", no_focus=True)
    target = (
        {"target_span": "mark", "dst_span": "half"} if examples == "regions" else {"target": "odd", "dst_span": "mark"}
    )
    reused.fit("r", name="f", metric="attention", src_span="cls", top=3, save="f.json", **target)
    if examples == "regions":
        assert all(
            is_marked == (region == seq % 2)
            for seq, region, is_marked in tuples(reused, "SELECT seq, region, positive FROM fit_scores")
        )
    query = """
        SELECT 1 / (1 + exp(-any_value(intercept) - sum(weight * (attention - mean) / scale)))
        FROM span_ranking('r', 'cls', ?) JOIN fit_heads USING (layer, head) GROUP BY seq, region ORDER BY seq, region"""
    expected = [score for (score,) in tuples(reused, query, [target["dst_span"]])]
    assert attnwh.Scorer.load("f.json")(Path(corpus))["score"].to_list() == pytest.approx(expected, abs=1e-4)


def test_a_lost_file_is_named(reused, media_model):
    Case("vit", reused, media_model("vit"))
    Path("clean-2.png").unlink()
    with pytest.raises(AttnwhError, match=r"there is no file clean-2.png. Put the original back"):
        reused.ablate("clean", heads="1-1")
