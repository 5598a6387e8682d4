"""A patch's box holds the pixels that its token stands for: painting the box changes that token's input most."""

import media_reference as plain
import numpy as np
import pytest
import tiny_media
import torch
import transformers as t
from helpers import tuples, value
from PIL import Image

BOXES = "SELECT idx, x0, y0, x1, y1 FROM words WHERE seq = ? AND file = 0 ORDER BY idx"


@torch.no_grad()
def token_inputs(family, model, processor, path):
    """The states that the first layer of the stored stack gets, [token, width]."""
    if family in tiny_media.VISION_LANGUAGE:
        inputs = plain.chat_inputs(processor, [path, "So"])
    else:
        model, inputs = getattr(model, "vision_model", model), plain.picture_inputs(processor, path)
    return model(**inputs, output_hidden_states=True).hidden_states[0][0]


@pytest.mark.parametrize("family", [*tiny_media.IMAGE_ENCODERS, *tiny_media.VISION_LANGUAGE])
def test_painting_a_box_changes_its_token_most(reused, media_model, family):
    sizes, (model, processor) = [(150, 100), (90, 170)], tiny_media.build(family)
    if family in tiny_media.VISION_LANGUAGE:  # Its vision encoder's random attention would spread the change anywhere.
        for name, weight in model.named_parameters():
            if ("vis" in name) and name.endswith(("out_proj.weight", "attn.proj.weight")):
                weight.detach().mul_(0.01)
    for seq, size in enumerate(sizes):
        tiny_media.picture(*size, seq).point(lambda level: 40 + level // 8).save(f"{seq}.png")
    chat = {"as_chat": True, "annotator": "none", "level": "token"} if family in tiny_media.VISION_LANGUAGE else {}
    reused.ingest(media_model(family), corpus=[{"image": f"{seq}.png", "text": "So"} for seq in (0, 1)], **chat)
    for seq in range(len(sizes)):
        before, boxes = token_inputs(family, model, processor, f"{seq}.png"), tuples(reused, BOXES, [seq])
        assert len(boxes) >= 8
        for idx, *box in boxes:
            painted = Image.open(f"{seq}.png")
            painted.paste("white", [round(edge) for edge in box])
            painted.save("painted.png")
            change = (token_inputs(family, model, processor, "painted.png") - before).norm(dim=1)
            # With tiles, a pixel is in one tile's patch and in one of the whole picture's.
            x, y = (box[0] + box[2]) / 2, (box[1] + box[3]) / 2
            rivals = [other for other, *b in boxes if other != idx and overlaps(box, b, x, y)]
            assert not rivals or family == "idefics3"
            change[rivals] = 0
            assert change.argmax() == idx


def overlaps(box, other, x, y):
    centre = (other[0] + other[2]) / 2, (other[1] + other[3]) / 2
    has_its_centre = box[0] < centre[0] < box[2] and box[1] < centre[1] < box[3]
    return has_its_centre or (other[0] < x < other[2] and other[1] < y < other[3])


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_the_boxes_of_a_resize_and_a_crop(reused, media_model, dtype):
    """360 x 180 is scaled to 72 x 36, and the middle 32 x 32 is cut into patches of 8, which are 40 pixels each."""
    tiny_media.picture(360, 180).save("a.png")
    reused.ingest(media_model("dinov2"), corpus="a.png", dtype=dtype)
    corners = [(100 + 40 * column, 10 + 40 * row) for row in range(4) for column in range(4)]
    expected = [(4 + n, x, y, x + 40, y + 40) for n, (x, y) in enumerate(corners)]
    np.testing.assert_allclose(tuples(reused, BOXES, [0]), expected, atol=0.7)


def test_a_patch_of_padding_is_special_and_a_partly_padded_one_has_its_own_pixels(reused, media_model):
    """160 x 60 is padded to a square with 50 above and below, so the first row of patches, 40 high, has no pixels."""
    tiny_media.picture(160, 60).save("a.png")
    reused.ingest(media_model("llava"), corpus="a.png")
    assert value(reused, "SELECT count(*) FROM words WHERE special = 'marker'") == 8
    expected = [(40 * column, 30 * row, 40 * column + 40, 30 * row + 30) for row in range(2) for column in range(4)]
    np.testing.assert_allclose(np.array(tuples(reused, BOXES, [0]))[:, 1:], expected, atol=1.5)


def test_tokens_that_mix_their_pixels_have_no_coordinates(reused, capsys):
    corpus, _ = plain.write_pictures()
    model = t.ViTModel(t.ViTConfig(**tiny_media.VISION))
    model.embeddings.patch_embeddings.projection = torch.nn.Conv2d(3, 32, 16, stride=8, padding=4)
    reused.ingest(model, tokenizer=t.ViTImageProcessorPil(size=tiny_media.SQUARE), corpus=corpus, run="r")
    assert "stored without coordinates. No patch lies in any of the corpus's regions" in capsys.readouterr().err
    query = "SELECT special, count(*), count(x0) FROM words WHERE seq = 0 GROUP BY ALL ORDER BY ALL"
    assert tuples(reused, query) == [("cls", 1, 0), (None, 16, 0)]
    assert tuples(reused, "SELECT DISTINCT name, words FROM span_words ORDER BY name") == [("cls", 1), ("image", 16)]
    assert "no coordinates" in value(reused, "SELECT reason FROM left_out WHERE relation = 'patch_distance'")
