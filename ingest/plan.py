"""What an ingest will write, worked out before any of it is tokenised: its heads, its shards and its size."""

import shutil
from dataclasses import dataclass
from pathlib import Path

from rich.filesize import decimal

from attnwh.ingest.corpus.prepare import Corpus
from attnwh.ingest.encode.settings import EncodeSettings
from attnwh.ingest.extract.extractor import chosen_heads, is_causal
from attnwh.ingest.extract.labels import map_labels
from attnwh.ingest.model.model import Model
from attnwh.ingest.settings import IngestSettings
from attnwh.schema import Folder
from attnwh.support import AttnwhError, files, note

LAYER_CELLS = 1 << 24  # in a shard's file of one layer: about 25 MB
SHARD_RECORDS = 4096
SHARD_CHARACTERS = 1 << 20

# Bytes on disk, measured on BERT: per weight, per row of `focus` and of `head_sequences`, per word.
WEIGHT_BYTES = {"compact": 1.5, "float32": 3.5}
SPOOLED_BYTES = {"compact": 2, "float32": 4}
FOCUS_BYTES, SUMMARY_BYTES, WORD_BYTES = 17, 50, 30
KEY_BYTES = 2  # where the stored cells follow no pattern
TOKENS_PER_WORD = 1.25


@dataclass(frozen=True)
class Plan:
    sizes: list[int]  # how many records each shard has
    characters: int
    bytes: float
    scratch_bytes: float  # while the largest shard is written
    labels: dict[str, int]  # a classifier's id for each of the corpus's labels


def plan(corpus: Corpus, model: Model, stages: IngestSettings) -> Plan:
    if stages.encode.generate and not model.predicts_next_token:
        raise AttnwhError(f"{model.name} is not a causal language model, so it cannot --generate.")
    per_layer = [len(heads) for heads in chosen_heads(model, stages.extract).values()]
    limit, storage = model.token_limit(stages.encode.max_tokens), stages.storage
    causal = is_causal(model, stages.extract)
    sizes: list[int] = []
    load = characters = total_characters = 0
    total = largest = 0.0
    for length, words, has_spans in corpus.sizes():
        if not sizes or load >= LAYER_CELLS or characters >= SHARD_CHARACTERS or sizes[-1] == SHARD_RECORDS:
            sizes.append(0)
            load = characters = 0
        n = _positions(words, has_spans, limit, stages.encode)
        cells = 0 if storage.stored == "none" else n * (n + 1) // 2 if causal else n * n
        sizes[-1] += 1
        load += max(per_layer) * max(cells, 16 * n)  # a row of `focus` takes the memory of 16 weights
        characters += length
        total_characters += length
        weights = cells * WEIGHT_BYTES[storage.precision]
        if storage.stored == "sparse":  # at most
            per_row = min(storage.top_k or n, 1 / storage.min_weight if storage.min_weight else n)
            weights = min(weights, n * per_row * (WEIGHT_BYTES[storage.precision] + KEY_BYTES))
        head_bytes = weights + n * FOCUS_BYTES + SUMMARY_BYTES
        total += (sum(per_layer) * head_bytes + n * WORD_BYTES) if n else 0
        largest = max(largest, load * len(per_layer) * SPOOLED_BYTES[storage.precision])
    labels = _labels(corpus, model, stages.extract.label_map, is_demo=stages.corpus.read.corpus is None)
    return Plan(sizes, total_characters, total, largest, labels)


def _labels(corpus: Corpus, model: Model, label_map: str | None, is_demo: bool) -> dict[str, int]:
    if corpus.has_questions and model.task != "qa" and not model.classifies:
        note(f"{model.name} has no question-answering head, so `predictions` will have no rows for this run.")
    if not model.classifies:
        if label_map:
            raise AttnwhError(f"{model.name} is not a single-label classifier. Leave out --label-map.")
        return {}
    if is_demo and not label_map:  # its labels are no model's
        return {}
    return map_labels(corpus.labels, model.labels, label_map)


def _positions(words: int, has_spans: bool, limit: int, settings: EncodeSettings) -> int:
    """Roughly the size of a record's matrix; 0 if it will surely be skipped. A question is cut to fit instead."""
    words += (settings.generate or 0) if words else 0
    if not words or (words > 2 * limit and settings.too_long == "skip" and not has_spans):
        return 0
    return min(limit, 2 + round(words * (TOKENS_PER_WORD if settings.level == "token" else 1)))


def check_room(folder: Folder, layout: Plan, staged: Path) -> None:
    """Refuse a run that the disk cannot hold. `staged` has what an earlier attempt has written already."""
    needed = layout.bytes + layout.scratch_bytes - files.size(staged)
    if needed > (free := shutil.disk_usage(folder.path).free):
        raise AttnwhError(
            f"This run needs about {decimal(round(needed))}, and {decimal(free)} are free at {folder.path}. "
            "Store less with --no-attention, --layers, --heads or --limit, or choose another --db."
        )
    note(f"{sum(layout.sizes):,} sequences, about {decimal(round(layout.bytes))} on disk.")
