"""What an ingest will write, worked out before any of it is tokenised: its heads, its shards and its size."""

import shutil
from dataclasses import dataclass
from pathlib import Path

from attnwh.ingest.corpus.prepare import Corpus
from attnwh.ingest.corpus.records import QUESTION, Record
from attnwh.ingest.extract.labels import map_labels, names_of
from attnwh.ingest.model.checkpoints import Model
from attnwh.ingest.options import IngestOptions
from attnwh.schema.folder import Folder
from attnwh.schema.heads import parse_heads, parse_layers
from attnwh.support import files
from attnwh.support.errors import AttnwhError, note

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


def chosen_heads(model: Model, options: IngestOptions) -> dict[int, list[int]]:
    layers, heads = model.adapter.layers, model.adapter.heads
    wanted = parse_heads(options.heads or ",".join(map(str, range(1, heads + 1))), layers, heads)
    wanted = [head for head in wanted if head not in model.adapter.removed]
    within = parse_layers(options.layers or f"1-{layers}", layers)
    chosen = {layer: found for layer in within if (found := [head for at, head in wanted if at == layer])}
    if not chosen:
        raise AttnwhError("--layers, --heads and --mask together leave no head. Leave one of them out.")
    return {layer: [0] for layer in chosen} if options.kind == "rollout" else chosen


def is_causal(model: Model, options: IngestOptions) -> bool:
    """Of what is stored: effective attention has no zeros above its diagonal, whatever the model."""
    return model.adapter.causal and options.kind != "effective"


def plan(corpus: Corpus, model: Model, options: IngestOptions) -> Plan:
    if options.generate and not (model.task == "causal" and model.adapter.causal):
        raise AttnwhError(f"{model.name} is not a causal language model, so it cannot --generate.")
    per_layer = [len(heads) for heads in chosen_heads(model, options).values()]
    limit = model.token_limit(options.max_tokens)
    sizes: list[int] = []
    load = characters = total_characters = 0
    total = largest = 0.0
    for record in corpus:
        if not sizes or load >= LAYER_CELLS or characters >= SHARD_CHARACTERS or sizes[-1] == SHARD_RECORDS:
            sizes.append(0)
            load = characters = 0
        n = _length(record, limit, options)
        cells = 0 if options.stored == "none" else n * (n + 1) // 2 if is_causal(model, options) else n * n
        sizes[-1] += 1
        load += max(per_layer) * max(cells, 16 * n)  # a row of `focus` takes the memory of 16 weights
        characters += len(record.text)
        total_characters += len(record.text)
        weights = cells * WEIGHT_BYTES[options.precision]
        if options.stored == "sparse":  # at most
            per_row = min(options.top_k or n, 1 / options.min_weight if options.min_weight else n)
            weights = min(weights, n * per_row * (WEIGHT_BYTES[options.precision] + KEY_BYTES))
        head_bytes = weights + n * FOCUS_BYTES + SUMMARY_BYTES
        total += (sum(per_layer) * head_bytes + n * WORD_BYTES) if n else 0
        largest = max(largest, load * len(per_layer) * SPOOLED_BYTES[options.precision])
    return Plan(sizes, total_characters, total, largest, _labels(corpus, model, options))


def _labels(corpus: Corpus, model: Model, options: IngestOptions) -> dict[str, int]:
    asks = any(span.name == QUESTION for span in next(iter(corpus)).spans)
    if asks and model.task != "qa" and not model.classifies:
        note(f"{model.name} has no question-answering head, so `predictions` will have no rows for this run.")
    if not model.classifies:
        if options.label_map:
            raise AttnwhError(f"{model.name} is not a single-label classifier. Leave out --label-map.")
        return {}
    if options.corpus is None and not options.label_map:  # the demo's labels are no model's
        return {}
    found = {record.label for record in corpus if record.label is not None and not record.skip}
    return map_labels(found, names_of(model.adapter.model.config.id2label), options.label_map)


def _length(record: Record, limit: int, options: IngestOptions) -> int:
    """Roughly the size of its matrix; 0 if it will surely be skipped."""
    words = len(record.words or []) + (options.generate or 0)
    if record.skip or (words > 2 * limit and options.too_long == "skip" and not record.spans):
        return 0
    return min(limit, 2 + round(words * (TOKENS_PER_WORD if options.level == "token" else 1)))


def check_room(folder: Folder, layout: Plan, staged: Path) -> None:
    """`staged` holds what an earlier attempt has written already."""
    needed = layout.bytes + layout.scratch_bytes - files.size(staged)
    if needed > (free := shutil.disk_usage(folder.path).free):
        raise AttnwhError(
            f"This run needs about {files.human_size(needed)}, and {files.human_size(free)} are free at {folder.path}. "
            "Store less with --no-attention, --layers, --heads or --limit, or choose another --db."
        )
    note(f"{sum(layout.sizes):,} sequences, about {files.human_size(layout.bytes)} on disk.")
