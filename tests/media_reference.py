"""The plain way for images and sound: transformers' own processor and eager attention, one input at a time."""

import json
from pathlib import Path

import numpy as np
import soundfile
import tiny_media
import torch
from PIL import Image

SIZES = [(60, 40), (30, 70), (50, 50), (120, 45)]
QUESTIONS = ["Where is it?", "Is it the walking one or not?", "So", "What was there before that?"]
CLIPS = [
    (1.3, [(0.1, 0.3, "so"), (0.3, 0.9, "walking"), (1.0, 1.3, "there")]),
    (0.71, [(0.2, 0.6, "unheard")]),
    (2.0, [(0.0, 0.5, "it"), (0.5, 0.6, ""), (0.6, 1.9, "was")]),
]


def write_pictures(seed=0, name="rows"):
    """Write pictures of unequal sizes and a corpus that names them, each with a question and a region."""
    rows = []
    for number, ((width, height), question) in enumerate(zip(SIZES, QUESTIONS, strict=True)):
        tiny_media.picture(width, height, seed + number).save(f"{name}-{number}.png")
        box = [0.3 * width, 0.2 * height, 0.8 * width, 0.7 * height]
        spans = [{"name": "object", "box": box}]
        rows.append({"image": f"{name}-{number}.png", "question": question, "label": "cat", "spans": spans})
    return write_rows(rows, name), rows


def write_rows(rows, name="rows"):
    Path(f"{name}.jsonl").write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    return f"{name}.jsonl"


def write_clips(folder="clips", seed=0):
    Path(folder).mkdir()
    return [tiny_media.write_sound(Path(folder, f"{n}.wav"), *clip, seed + n) for n, clip in enumerate(CLIPS)]


def picture_inputs(processor, path):
    return processor(images=Image.open(path), return_tensors="pt")


def chat_inputs(processor, parts, *, prompt=False):
    """`parts` are texts and the paths of pictures, which make one message of the user's."""
    content = [
        {"type": "image", "image": Image.open(part)} if part.endswith(".png") else {"type": "text", "text": part}
        for part in parts
    ]
    options = {"tokenize": True, "return_dict": True, "return_tensors": "pt", "add_generation_prompt": prompt}
    return processor.apply_chat_template([{"role": "user", "content": content}], **options)


def sound_inputs(processor, path):
    samples, rate = soundfile.read(path, dtype="float32")
    return getattr(processor, "feature_extractor", processor)(samples, sampling_rate=rate, return_tensors="pt")


def transcript_ids(processor, words):
    """The decoder's whole target, from its start token to its end token."""
    processor.tokenizer.set_prefix_tokens("en", "transcribe")
    return torch.tensor([processor.tokenizer("".join(f" {form}" for *_, form in words if form)).input_ids])


@torch.no_grad()
def attentions(model, inputs, kind="attentions"):
    """Return [layer, head, src, dst]. Of a model with an encoder for text too, that of the images is run."""
    module = getattr(model, "vision_model", model)
    return np.concatenate(module(**inputs, output_attentions=True)[kind])


def with_pooled_padding(weights, frames, *, rows=False):
    """Sum the columns from `frames` on into one, and with `rows` average those rows too."""
    if frames == weights.shape[3]:
        return weights
    weights = np.concatenate([weights[..., :frames], weights[..., frames:].sum(3, keepdims=True)], 3)
    return (
        np.concatenate([weights[:, :, :frames], weights[:, :, frames:].mean(2, keepdims=True)], 2) if rows else weights
    )
