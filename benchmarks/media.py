"""Ingests of pictures and speech, against a bare pass that reads the same files and calls the same processor.

Every turn gets files of sizes that no earlier turn had, so that nothing which attnwh learns of a size is reused.
"""

import json
import shutil
import statistics
from contextlib import nullcontext
from functools import partial
from itertools import count, cycle, islice

import soundfile
import steps
import torch
import transformers
from common import WORK, data, seconds, table
from more_itertools import chunked
from PIL import Image
from praatio import textgrid

import attnwh
from attnwh.models.network.onednn import fast_products

TURNS = 3
BATCH_SIZES = 1, 2, 4
QUESTION = "Where is the {word}?"
WHISPER_START = "<|startoftranscript|><|en|><|transcribe|><|notimestamps|>"
narrower = count(1)


def photographs(number):
    """Rows of coco-sample's photographs, cropped to new widths. Each size occurs as often as it does in the sample."""
    source, folder, crop = data("coco-sample"), WORK / "photographs", next(narrower)
    folder.mkdir(exist_ok=True)
    rows = [json.loads(line) for line in (source / "where.jsonl").read_text(encoding="utf-8").splitlines()]
    for n, row in enumerate(islice(cycle(rows), number)):
        picture = Image.open(source / row["image"])
        picture.crop((0, 0, picture.width - crop, picture.height - n // len(rows))).save(
            folder / f"{n}.jpg", quality=95
        )
        yield row | {"image": str(folder / f"{n}.jpg")}


def clips(number):
    source, folder = data("timed-speech"), WORK / "clips"
    folder.mkdir(exist_ok=True)
    for n, grid in enumerate(islice(cycle(sorted(source.glob("*.TextGrid"))), number)):
        sound = next(path for path in source.glob(f"{grid.stem}.*") if path != grid)
        shutil.copyfile(grid, folder / f"{n}.TextGrid")
        words = textgrid.openTextgrid(grid, includeEmptyIntervals=False).getTier("words").entries
        text = " ".join(word.label for word in words)
        yield {"audio": str(shutil.copyfile(sound, folder / f"{n}{sound.suffix}")), "text": text}


def pictures_of(rows):
    return [Image.open(row["image"]).convert("RGB") for row in rows]


def image_encoder(name):
    model, processor = (
        transformers.AutoModel.from_pretrained(name),
        transformers.AutoImageProcessor.from_pretrained(name),
    )
    return lambda rows: model(**processor(pictures_of(rows), return_tensors="pt"))


def vision_language(name):
    model = transformers.AutoModel.from_pretrained(name, dtype=torch.float32)
    processor = transformers.AutoProcessor.from_pretrained(name, do_image_splitting=False)

    def run(rows):
        parts = ([{"type": "image"}, {"type": "text", "text": QUESTION.format(**row)}] for row in rows)
        chats = [[{"role": "user", "content": content}] for content in parts]
        texts = processor.apply_chat_template(chats, add_generation_prompt=True)
        pictures = [[picture] for picture in pictures_of(rows)]
        model(**processor(text=texts, images=pictures, padding=True, return_tensors="pt"), use_cache=False)

    return run


def whisper(name):
    model, processor = transformers.AutoModel.from_pretrained(name), transformers.AutoProcessor.from_pretrained(name)

    def run(rows):
        sounds = [soundfile.read(row["audio"], dtype="float32") for row in rows]
        features = processor([samples for samples, _ in sounds], sampling_rate=sounds[0][1], return_tensors="pt")
        texts = [f"{WHISPER_START} {row['text']}" for row in rows]
        words = processor.tokenizer(texts, add_special_tokens=False, padding=True, return_tensors="pt")
        model(features.input_features, decoder_input_ids=words.input_ids, use_cache=False)

    return run


def compare(warehouse, name, load, corpus, number, **options):
    """The bare pass has no output layer, keeps nothing, and gets the batch size and kernels that suit it best."""
    forward = load(name)

    def bare(rows, size, kernels):
        with torch.inference_mode(), kernels():
            return seconds(lambda: [forward(batch) is None for batch in chunked(rows, size)])

    def ours(rows):
        ingest = partial(warehouse.ingest, name, corpus=rows, run="r", replace=True, annotator="none", device="cpu")
        taken = seconds(lambda: ingest(**options))
        assert warehouse.sql("SELECT count(*) AS n FROM sequences").rows() == [{"n": len(rows)}]
        return taken

    first = list(corpus(number))  # On a few files, noise would choose the bare pass's settings.
    ours(first)  # loads the model
    bare(first[:1], 1, nullcontext)
    choices = [(size, kernels) for size in BATCH_SIZES for kernels in (nullcontext, fast_products)]
    best = min(choices, key=lambda choice: bare(first, *choice))
    turns = []
    steps.spent.clear()
    for _ in range(TURNS):
        rows = list(corpus(number))
        turns.append((ours(rows), bare(rows, *best)))
    medians = [f"{statistics.median(times):.1f}" for times in zip(*turns, strict=True)]
    ratios = [a / b for a, b in turns]
    spread = f"{min(ratios):.2f} to {max(ratios):.2f}"
    shares = steps.shares(steps.OF_MEDIA, sum(bare_time for _, bare_time in turns))
    return [name.partition("/")[2], number, *medians, f"{statistics.median(ratios):.2f}", spread, *shares]


PROMPT = {"template": "{image}" + QUESTION, "as_chat": True, "processor": "do_image_splitting=false"}
CASES = (
    ("facebook/dinov2-small", image_encoder, photographs, 108, {"from_span": "cls"}),
    ("google/vit-base-patch16-224", image_encoder, photographs, 81, {"from_span": "cls"}),
    ("HuggingFaceTB/SmolVLM-256M-Instruct", vision_language, photographs, 12, PROMPT | {"from_span": "user"}),
    ("openai/whisper-tiny", whisper, clips, 30, {"lang": "en"}),
    ("openai/whisper-base", whisper, clips, 18, {"lang": "en"}),
)

if __name__ == "__main__":
    data("coco-sample")  # which makes WORK
    steps.watch(steps.OF_MEDIA)
    with attnwh.open(WORK / "media.duckdb") as opened:
        results = [compare(opened, *case, **options) for *case, options in CASES]
    table(["model", "files", "ingest, s", "bare pass, s", "ratio", "range over the turns", *steps.OF_MEDIA], results)
