"""Models of images and sound store transformers' own weights, in padded batches of unequal sizes."""

import math
import shutil
from functools import partial
from pathlib import Path

import media_reference as plain
import numpy as np
import pytest
import soundfile
import tiny_media
import torch
import transformers as t
from helpers import tuples, value
from PIL import Image

from attnwh import AttnwhError
from attnwh.ingest.encode import chat as chat_templates
from attnwh.models import batches
from attnwh.models.media import speech
from attnwh.models.tap import blocks
from attnwh.schema import Run

EXACT = {"precision": "float32", "run": "r"}
CHAT = {"template": "{image}{question}", "as_chat": True, "annotator": "none"}


@pytest.fixture
def batch_sizes(monkeypatch):
    sizes, pad = [], batches.pad
    monkeypatch.setattr(
        batches, "pad", lambda network, rows, *rest: sizes.append(len(rows)) or pad(network, rows, *rest)
    )
    return sizes


def assert_stored(warehouse, seq, expected, first_row=0):
    found = warehouse.matrix("r", seq).weights
    np.testing.assert_allclose(found[:, :, first_row:, : first_row or None], expected, atol=2e-5)


@pytest.mark.parametrize("family", tiny_media.IMAGE_ENCODERS)
def test_an_image_encoder(reused, media_model, batch_sizes, family):
    corpus, rows = plain.write_pictures()
    reused.ingest(media_model(family), corpus=corpus, **EXACT)
    model, processor = tiny_media.build(family)
    for seq, row in enumerate(rows):
        assert_stored(reused, seq, plain.attentions(model, plain.picture_inputs(processor, row["image"])))
    specials = {"dinov2": ["cls", *["register"] * 3], "siglip": []}.get(family, ["cls"])
    assert value(reused, "SELECT list(special ORDER BY idx) FROM words WHERE seq = 0") == specials + [None] * 16
    assert batch_sizes == [4]


@pytest.mark.parametrize("family", tiny_media.VISION_LANGUAGE)
@pytest.mark.parametrize("in_blocks", [False, True])
def test_a_vision_language_model(reused, media_model, batch_sizes, monkeypatch, family, in_blocks):
    if in_blocks:  # A few rows at a time, as in a long sequence. Only the second layer's weights are read.
        monkeypatch.setattr(blocks.Visibility, "rows_in_block", lambda *_: 5)
    corpus, rows = plain.write_pictures()
    layers = "2" if in_blocks else None
    reused.ingest(media_model(family), corpus=corpus, level="token", layers=layers, **CHAT, **EXACT)
    model, processor = tiny_media.build(family)
    for seq, row in enumerate(rows):
        inputs = plain.chat_inputs(processor, [row["image"], row["question"]])
        assert value(reused, "SELECT token_ids FROM sequences WHERE seq = ?", [seq]) == inputs["input_ids"][0].tolist()
        expected = plain.attentions(model, inputs)
        assert np.triu(expected, 1).any() == (family == "gemma3")
        expected[:in_blocks] = np.nan
        assert_stored(reused, seq, expected)
    assert batch_sizes == [4]


@pytest.mark.parametrize("family", tiny_media.VISION_LANGUAGE)
def test_chats_with_no_picture_and_with_several(reused, media_model, family):
    plain.write_pictures()
    chats = [["Is", "rows-0.png", "like", "rows-1.png", "rows-3.png"], ["No picture"], ["rows-2.png"]]
    rows = [
        [{"type": "image", "path": part} if part.endswith(".png") else {"type": "text", "text": part} for part in chat]
        for chat in chats
    ]
    corpus = plain.write_rows([{"messages": [{"role": "user", "content": parts}]} for parts in rows])
    reused.ingest(media_model(family), corpus=corpus, level="token", annotator="none", **EXACT)
    model, processor = tiny_media.build(family)
    for seq, chat in enumerate(chats):
        assert_stored(reused, seq, plain.attentions(model, plain.chat_inputs(processor, chat)))
    query = """
        SELECT name, max(x1) BETWEEN width - 1 AND width FROM words JOIN media USING (seq, file) WHERE seq = 0
        GROUP BY file, name, width ORDER BY file"""
    assert tuples(reused, query) == [("rows-0.png", True), ("rows-1.png", True), ("rows-3.png", True)]


def test_a_corpus_without_pictures_reaches_a_template_that_needs_parts(reused, media_model):
    reused.ingest(media_model("llava"), corpus=[{"text": "So it is"}], as_chat=True, annotator="none")
    chat = [{"role": "user", "content": [{"type": "text", "text": "So it is"}]}]
    expected = t.AutoTokenizer.from_pretrained(media_model("llava")).apply_chat_template(chat)["input_ids"]
    assert value(reused, "SELECT token_ids FROM sequences") == expected
    assert value(reused, "SELECT count(idx) FROM words WHERE special IS NULL") == 3


def test_an_earlier_releases_run_that_lost_a_message_is_found(warehouse, media_model, monkeypatch):
    messages = [{"role": "system", "content": [{"type": "text", "text": "So"}]}, {"role": "user", "content": "it is"}]
    options = {"corpus": [{"messages": messages}], "annotator": "none"}
    with monkeypatch.context() as earlier:
        earlier.setattr(chat_templates, "needs_parts", lambda tokenizer: False)
        warehouse.ingest(media_model("llava"), **options)
    monkeypatch.setattr(Run, "is_before_release_3", True)
    with pytest.raises(AttnwhError, match="the chat template left out the messages' text"):
        warehouse.ingest(media_model("llava"), **options)


def test_a_chats_tokens_have_their_own_characters(reused, media_model):
    corpus = [{"image": tiny_media.picture(32, 32), "question": "Whereabouts is it?"}]
    reused.ingest(media_model("llava"), corpus=corpus, level="token", **CHAT, **EXACT)
    query = "SELECT text[char_start + 1:char_end] FROM words JOIN sequences USING (seq) WHERE word = 1 ORDER BY idx"
    pieces = [piece for (piece,) in tuples(reused, query)]
    assert len(pieces) > 1
    assert "".join(pieces) == "Whereabouts"


def test_a_picture_within_plain_text(reused, media_model):
    corpus, rows = plain.write_pictures()
    reused.ingest(
        media_model("llava"), corpus=corpus, template="See{image}{question}", level="token", annotator="none", **EXACT
    )
    model, processor = tiny_media.build("llava")
    inputs = processor(images=Image.open(rows[0]["image"]), text="See<image>Where is it?", return_tensors="pt")
    assert_stored(reused, 0, plain.attentions(model, inputs))
    query = "SELECT text[char_start + 1 : char_end] FROM spans JOIN sequences USING (seq) WHERE name = 'question'"
    assert value(reused, f"{query} AND seq = 0") == "Where is it?"


@pytest.mark.parametrize("kind", ["raw", "norm", "rollout"])
def test_baselines_follow_patches_that_see_ahead(reused, media_model, kind):
    """The baselines are those of a head that is even over the tokens that Gemma 3's mask lets it see."""
    corpus, rows = plain.write_pictures()
    reused.ingest(media_model("gemma3"), corpus=corpus, level="token", kind=kind, **CHAT, **EXACT)
    for seq in range(len(rows)):
        seen = reused.matrix("r", seq).weights.sum(1) > 0
        even = seen / seen.sum(2, keepdims=True)
        patches, objects = (
            value(reused, "SELECT list(idx) FROM span_words WHERE seq = ? AND name = ?", [seq, name])
            for name in ("image", "object")
        )
        query = """
            SELECT DISTINCT layer, uniform FROM span_attention
            WHERE seq = ? AND src_span = 'image' AND dst_span = 'object' ORDER BY layer"""
        expected = even[:, patches][:, :, objects].sum(2).mean(1)
        assert [found for _, found in tuples(reused, query, [seq])] == pytest.approx(expected, abs=1e-6)
        query = (
            "SELECT DISTINCT layer, entropy / entropy_norm FROM head_sequences WHERE seq = ? AND head <= 1 ORDER BY 1"
        )
        assert [found for _, found in tuples(reused, query, [seq])] == pytest.approx(np.log2(seen.sum(2)).mean(1), 1e-5)


@pytest.mark.parametrize(("family", "sizes"), [("wav2vec2", [1, 1, 1]), ("wav2vec2-masked", [3]), ("whisper", [3])])
def test_an_encoder_of_sound(reused, media_model, batch_sizes, family, sizes):
    clips = plain.write_clips()
    reused.ingest(media_model(family), corpus="clips", stack="encoder", **EXACT)
    model, processor = tiny_media.build(family)
    for seq, (path, (seconds, _)) in enumerate(zip(clips, plain.CLIPS, strict=True)):
        expected = plain.attentions(
            model.get_encoder() if family == "whisper" else model, plain.sound_inputs(processor, path)
        )
        frames = math.ceil(seconds * 50 - 1e-9) if family == "whisper" else expected.shape[3]
        assert_stored(reused, seq, plain.with_pooled_padding(expected, frames, rows=True))
        query = "SELECT list(t0 ORDER BY idx) FROM words WHERE seq = ? AND file = 0"
        assert value(reused, query, [seq]) == pytest.approx(0.02 * np.arange(frames))
    assert batch_sizes == sizes


@pytest.mark.parametrize("rows", [None, "read"])
def test_whispers_cross_attention(reused, media_model, batch_sizes, rows):
    clips = plain.write_clips()
    reused.ingest(media_model("whisper"), corpus="clips", lang="en", level="token", rows=rows, **EXACT)
    model, processor = tiny_media.build("whisper")
    for seq, (path, (seconds, words)) in enumerate(zip(clips, plain.CLIPS, strict=True)):
        ids = plain.transcript_ids(processor, words)
        inputs = {**plain.sound_inputs(processor, path), "decoder_input_ids": ids[:, :-1]}
        expected = plain.attentions(model, inputs, "cross_attentions")
        expected = plain.with_pooled_padding(expected, math.ceil(seconds * 50 - 1e-9))
        assert_stored(reused, seq, expected, first_row=expected.shape[3])
        query = "SELECT form, surprisal FROM words WHERE seq = ? AND segment = 1 ORDER BY idx"
        forms, bits = zip(*tuples(reused, query, [seq]), strict=True)
        assert list(forms) == processor.tokenizer.convert_ids_to_tokens(ids[0, :-1] if rows else ids[0, 1:])
        with torch.no_grad():
            right = -model(**inputs).logits[0].log_softmax(1).gather(1, ids[0, 1:, None])[:-1, 0] / math.log(2)
        assert (bits[1:] if rows else bits[:-1]) == pytest.approx(right.tolist(), abs=1e-3)
    assert batch_sizes == [3]
    assert tuples(reused, "SELECT stack, settings->>'rows' FROM runs") == [("cross", rows or "written")]


def test_whispers_decoder_and_what_it_generates(reused, media_model):
    clips = plain.write_clips()
    options = {"lang": "en", "level": "token", "annotator": "none", "generate": 4, "stack": "decoder"}
    reused.ingest(media_model("whisper"), corpus="clips", **options, **EXACT)
    model, processor = tiny_media.build("whisper")
    for seq, path in enumerate(clips):
        ids, inputs = plain.transcript_ids(processor, [])[:, :-1], plain.sound_inputs(processor, path)
        for _ in range(4):
            ids = torch.cat([ids, model(**inputs, decoder_input_ids=ids).logits[:, -1:].argmax(2)], 1)
        assert_stored(reused, seq, plain.attentions(model, {**inputs, "decoder_input_ids": ids}, "decoder_attentions"))
    assert value(reused, "SELECT meta->>'reference' FROM sequences WHERE seq = 0") == "so walking there"


def test_the_language_is_heard_unless_it_is_given(reused, media_model):
    (clip, *_), (model, processor) = plain.write_clips(), tiny_media.build("whisper")
    logits = model(**plain.sound_inputs(processor, clip), decoder_input_ids=torch.tensor([[1]])).logits[0, 0]
    heard = tiny_media.LANGUAGES[logits[2:5].argmax()]
    for run, lang, expected in [("heard", None, heard), ("given", "deu", "<|de|>")]:
        reused.ingest(media_model("whisper"), corpus=clip, lang=lang, run=run)
        assert value(reused, "SELECT arg_min(form, idx) FROM words WHERE run = ? AND segment = 1", [run]) == expected
    with pytest.raises(AttnwhError, match="not one of this model's languages"):
        reused.ingest(media_model("whisper"), corpus=clip, lang="fr")


@pytest.mark.parametrize("foreign", [range(20, 25), range(1, 25, 2)], ids=["the last fifth", "every other"])
def test_clips_in_two_languages_are_refused(warehouse, media_model, monkeypatch, foreign):
    """A tiny model knows no languages, so what it hears is given here."""
    for number in range(25):
        soundfile.write(f"{number:02}.wav", tiny_media.sound(0.1 + number / 100), tiny_media.RATE)
    listened = []

    def first_logits(model, clip):
        listened.append(clip)
        is_foreign = int(Path(clip.source).stem) in foreign
        return [0, 0, not is_foreign, is_foreign, 0]

    monkeypatch.setattr(speech, "_first_logits", first_logits)
    rows = [{"audio": f"{number:02}.wav", "text": "so"} for number in range(25)]
    with pytest.raises(AttnwhError, match="among the clips, and a run has one language"):
        warehouse.ingest(media_model("whisper"), corpus=rows, annotator="none")
    assert len(listened) <= 12


@pytest.mark.parametrize("family", tiny_media.VISION_LANGUAGE)
def test_a_vision_language_model_generates(reused, media_model, family):
    corpus, rows = plain.write_pictures()
    reused.ingest(media_model(family), corpus=corpus, generate=3, level="token", **CHAT, **EXACT)
    model, processor = tiny_media.build(family)
    for seq, row in enumerate(rows):
        inputs = plain.chat_inputs(processor, [row["image"], row["question"]], prompt=True)
        expected = model.generate(**inputs, max_new_tokens=3, do_sample=False)[0].tolist()
        assert value(reused, "SELECT token_ids FROM sequences WHERE seq = ?", [seq]) == expected
    assert tuples(reused, "SELECT DISTINCT modality FROM words WHERE surprisal IS NOT NULL") == [("text",)]


def test_a_classifier_takes_its_labels_from_folders_or_a_column(reused, media_model, tmp_path):
    model, processor = tiny_media.build("vit")
    names = ["cat/0.png", "dog/1.png", "tabby_cat/2.png"]
    for number, name in enumerate(names):
        (tmp_path / "pets" / name).parent.mkdir(parents=True)
        tiny_media.picture(40, 50, number).save(f"pets/{name}")
    reused.ingest(media_model("vit"), corpus="pets", run="folders")
    rows = [{"photo": f"pets/{name}", "kind": number} for number, name in enumerate(names)]
    reused.ingest(media_model("vit"), corpus=rows, label_column="kind", run="column")
    for seq, name in enumerate(names):
        chances = model(**plain.picture_inputs(processor, f"pets/{name}")).logits[0].softmax(0).detach()
        right = (
            tiny_media.LABELS[int(chances.argmax())],
            tiny_media.LABELS[seq],
            pytest.approx(-math.log(chances[seq]), 1e-4),
        )
        assert tuples(reused, "SELECT predicted, expected, loss FROM predictions WHERE seq = ?", [seq]) == [right] * 2


def test_a_classifier_of_sound(reused, media_model):
    clips, (model, processor) = plain.write_clips(), tiny_media.build("wav2vec2-masked")
    reused.ingest(media_model("wav2vec2-masked"), corpus=[{"audio": clip, "label": "dog"} for clip in clips])
    losses = [-model(**plain.sound_inputs(processor, clip)).logits[0].log_softmax(0)[1].item() for clip in clips]
    assert value(reused, "SELECT list(loss ORDER BY seq) FROM predictions") == pytest.approx(losses, abs=1e-4)


def test_an_option_of_the_processor_is_used_recorded_and_checked(reused, media_model):
    corpus, rows = plain.write_pictures()
    options = {"corpus": corpus, "level": "token", **CHAT, **EXACT}
    reused.ingest(media_model("idefics3"), processor="do_image_splitting=false", **options)
    model, processor = tiny_media.build("idefics3")
    processor.image_processor.do_image_splitting = False
    assert_stored(reused, 0, plain.attentions(model, plain.chat_inputs(processor, [rows[0]["image"], "Where is it?"])))
    with pytest.raises(AttnwhError, match="exists with --processor do_image_splitting=false"):
        reused.ingest(media_model("idefics3"), **options)
    for wrong, message in [("do_image_spliting=false", "do_image_splitting"), ("do_resize=no", "true or false")]:
        with pytest.raises(AttnwhError, match=message):
            reused.ingest(media_model("idefics3"), processor=wrong, **options)


@pytest.mark.parametrize("family", ["vit", "llava"])
def test_a_model_and_its_pictures_in_memory(reused, family):
    _, rows = plain.write_pictures()
    model, processor = tiny_media.build(family)
    corpus = [row | {"image": Image.open(row["image"])} for row in rows]
    options = CHAT | {"level": "token"} if family == "llava" else {}
    reused.ingest(model, tokenizer=processor, corpus=corpus, **options, **EXACT)
    first = rows[0]["image"]
    inputs = (
        plain.chat_inputs(processor, [first, "Where is it?"]) if options else plain.picture_inputs(processor, first)
    )
    assert_stored(reused, 0, plain.attentions(model, inputs))


def test_a_model_that_shuffles_its_patches_is_refused(reused):
    corpus, _ = plain.write_pictures()
    model = t.ViTMAEModel(t.ViTMAEConfig(**tiny_media.VISION))
    with pytest.raises(AttnwhError, match="hides or shuffles patches at random"):
        reused.ingest(model, tokenizer=t.ViTImageProcessorPil(size=tiny_media.SQUARE), corpus=corpus)


@pytest.mark.parametrize("name", ["Swin", "Swinv2", "Pvt"])
def test_a_model_that_merges_its_patches_between_layers_is_refused(reused, name):
    sizes = {"depths": [1] * 4} | ({} if name == "Pvt" else {"embed_dim": 24})
    model = getattr(t, f"{name}Model")(getattr(t, f"{name}Config")(**sizes))
    with pytest.raises(AttnwhError, match="merges its tokens between layers"):
        reused.ingest(model, tokenizer=t.ViTImageProcessorPil(), corpus=[{"image": tiny_media.picture(9, 9)}], run="r")


def test_an_encoder_whose_base_model_does_not_take_the_picture(reused):
    model = t.DINOv3ViTModel(
        t.DINOv3ViTConfig(**tiny_media.VISION, num_register_tokens=2, initializer_range=0.3)
    ).eval()
    picture, processor = tiny_media.picture(40, 30), t.ViTImageProcessorPil(size=tiny_media.SQUARE)
    reused.ingest(model, tokenizer=processor, corpus=[{"image": picture}], **EXACT)
    model.set_attn_implementation("eager")
    assert_stored(reused, 0, plain.attentions(model, processor(picture, return_tensors="pt")))


def test_training_and_edge_probes_are_for_text(reused, media_model):
    corpus = [{"image": tiny_media.picture(40, 30)}]
    reused.ingest(media_model("vit"), corpus=corpus, run="r")
    with pytest.raises(AttnwhError, match="trains only models of text"):
        reused.finetune(media_model("vit"), corpus=corpus, output="tuned")
    with pytest.raises(AttnwhError, match="this needs words alone"):
        reused.analyze.edge_probe("r", task="entities")


@pytest.mark.parametrize("family", ["vit", "llava"])
def test_analyses_of_words_refuse_pictures(reused, media_model, family):
    corpus, _ = plain.write_pictures()
    for run in ("r", "other"):
        reused.ingest(media_model(family), corpus=corpus, annotator="none", run=run)
    analyze = reused.analyze
    for refused in (analyze.layers, analyze.parse, partial(analyze.match, base_run="other")):
        with pytest.raises(AttnwhError, match="this needs words alone"):
            refused("r")
    with pytest.raises(AttnwhError, match="has no masked-language-model head"):
        analyze.saliency("r")


def test_remedies_suit_pictures_and_sound(reused, media_model):
    corpus, _ = plain.write_pictures()
    reused.ingest(media_model("clip"), corpus=corpus, run="clip")
    reused.ingest(media_model("clip"), corpus=corpus, run="cropped", processor='size={"shortest_edge": 64}')
    reused.ingest(media_model("vit"), corpus=corpus, run="vit")
    with pytest.raises(AttnwhError, match="different patches or frames at seq 0, idx 1"):
        reused.analyze.change("clip", base_run="cropped")
    with pytest.raises(AttnwhError, match=r"versions of one model, or set the runs side by side in `layer_means`\."):
        reused.analyze.change("clip", base_run="vit")
    with pytest.raises(AttnwhError, match=r"cannot be scored\. Use a classifier\."):
        reused.ablate("clip")
    with pytest.raises(AttnwhError, match="cannot give such a model the output head"):
        reused.finetune(media_model("llava"), corpus=[{"text": "so", "label": n % 2} for n in range(9)], output="t")


def test_the_model_and_the_corpus_must_fit(reused, media_model, tiny):
    corpus, _ = plain.write_pictures()
    plain.write_clips()
    for model, options, message in [
        (tiny("bert"), {"corpus": corpus, "image_column": "image"}, "has images, which this model does not read"),
        (media_model("vit"), {"corpus": "clips/*.wav"}, "has sound, which this model does not read"),
        (media_model("vit"), {"corpus": ["rows-0.png"], "annotator": "none"}, "In Python, a row is {'image': path}"),
        (media_model("vit"), {"corpus": corpus, "as_chat": True}, "no text to read, so leave out --as-chat"),
        (media_model("vit"), {"corpus": corpus, "image_column": "photo"}, "none is 'photo'"),
        (media_model("llava"), {"corpus": corpus, "window": 2, "annotator": "none"}, "cannot be cut up"),
    ]:
        with pytest.raises(AttnwhError, match=message):
            reused.ingest(model, **options)


@pytest.mark.parametrize("family", ["vit", "llava", "qwen2-vl"])
def test_pictures_are_resized_by_pillow_whatever_transformers_prefers(reused, media_model, monkeypatch, family):
    load = t.AutoImageProcessor.from_pretrained

    def preferring_another(*arguments, backend=None, **keywords):
        return load(*arguments, backend="pil", **keywords | ({} if backend == "pil" else {"resample": 0}))

    row = {"image": tiny_media.picture(41, 29)} | ({} if family == "vit" else {"text": "so it is"})
    reused.ingest(media_model(family), corpus=[row], annotator="none", run="plain")
    monkeypatch.setattr(t.AutoImageProcessor, "from_pretrained", preferring_another)
    copy = shutil.copytree(media_model(family), "copy")  # The first folder's processor is loaded already.
    reused.ingest(copy, corpus=[row], annotator="none", run="other")
    query = "SELECT weight FROM attention WHERE run = ? ORDER BY layer, head, src, dst"
    assert tuples(reused, query, ["other"]) == tuples(reused, query, ["plain"])
