"""How large a run will be and where its shards end, worked out from its words."""

import shutil
from array import array
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from rich.filesize import decimal

from attnwh.ingest.corpus.messages import REASONING
from attnwh.ingest.corpus.prepare import Corpus
from attnwh.ingest.corpus.records import GENERATED
from attnwh.ingest.encode.generated import SPEAKER
from attnwh.ingest.encode.settings import POSITIONS_PER_TOKEN, EncodeSettings
from attnwh.ingest.extract.stored_weights import SPARSE
from attnwh.ingest.settings import IngestSettings
from attnwh.models.tokenizer import Tokenizer
from attnwh.schema import Folder
from attnwh.support import AttnwhError, counted_as, did_you_mean, files, note

# Small shards resume and share out well, but a large run of them is too many files. So its shards grow.
LAYER_CELLS, MOST_LAYER_CELLS = 1 << 24, 1 << 28  # in a shard's file of one layer: about 25 to 400 MB
ENOUGH_SHARDS = 320
SHARD_RECORDS, SHARD_CHARACTERS = 4096, 1_400_000  # at most, since a shard's words are in memory

# Bytes on disk, measured on BERT: per weight, per row of `focus` and of `head_sequences`, per word.
WEIGHT_BYTES = {"compact": 1.5, "float32": 3.5}
SPOOLED_BYTES = {"compact": 2, "float32": 4}
FOCUS_BYTES, SUMMARY_BYTES, WORD_BYTES = 20, 50, 30
MEASURED_BYTES = 8  # while a measure needs it: spooled, and then in a temporary file
KEY_BYTES = 2  # where the stored cells follow no pattern
TOKENS_PER_WORD = 1.25


@dataclass(frozen=True)
class Sizes:
    shards: list[int]  # how many records each has
    characters: int
    bytes: float
    scratch_bytes: float  # while the largest shard is written


def estimate(
    corpus: Corpus, tokenizer: Tokenizer, per_layer: list[int], causal: bool, limit: int, stages: IngestSettings
) -> Sizes:
    """For a model that has so many stored heads `per_layer`, and reads up to `limit` tokens."""
    in_spans, storage = _share_in_spans(corpus, stages), stages
    spooled = SPOOLED_BYTES[storage.precision] + MEASURED_BYTES * bool(storage.measure)
    generated, loads, lengths, total = stages.generate or 0, array("q"), array("q"), 0.0
    for (length, words, second), text in zip(corpus.sizes(), corpus.texts(), strict=True):
        if stages.decodes:
            source = _positions(words - second, limit, stages)
            rows = source and _positions(second + generated or 1, limit, stages)
            n, columns = (source + rows, source) if stages.stack == "cross" else (rows, rows)
        else:
            unknown = _of_unknown_words(text, words, tokenizer, limit, stages)
            n = rows = columns = unknown or _positions(words and words + generated, limit, stages)
        rows = min(rows, _rows(n, in_spans, stages))
        every = min(rows * columns, n * (n + 1) // 2 if causal else n * n)
        cells = 0 if storage.stored == "none" else every
        weights, held = cells * WEIGHT_BYTES[storage.precision], cells
        if storage.stored == "sparse":  # at most
            kept = min(cells, rows * round(min(storage.top_k or n, 1 / (storage.min_weight or 1 / max(n, 1)))))
            weights = min(weights, kept * (WEIGHT_BYTES[storage.precision] + KEY_BYTES))
            held = kept * SPARSE.itemsize // SPOOLED_BYTES[storage.precision]
        held = max(held, every * bool(storage.measure))
        loads.append(max(per_layer) * max(held, 16 * n))  # a row of `focus` takes the memory of 16 weights
        lengths.append(length)
        head_bytes = weights + n * FOCUS_BYTES + SUMMARY_BYTES
        total += (sum(per_layer) * head_bytes + n * WORD_BYTES) if n else 0
    shards, largest = cut(loads, lengths)
    return Sizes(shards, sum(lengths), total, largest * len(per_layer) * spooled)


def cut(loads: Sequence[int], lengths: Sequence[int]) -> tuple[list[int], int]:
    """From each record's cells in a layer and its characters: each shard's records, and the most cells of any."""
    full, shards = min(max(LAYER_CELLS, sum(loads) // ENOUGH_SHARDS), MOST_LAYER_CELLS), list[int]()
    cells = characters = largest = 0
    for load, length in zip(loads, lengths, strict=True):
        if not shards or cells >= full or characters >= SHARD_CHARACTERS or shards[-1] == SHARD_RECORDS:
            shards.append(0)
            cells = characters = 0
        shards[-1] += 1
        cells, characters, largest = cells + load, characters + length, max(largest, cells + load)
    return shards, largest


def _positions(words: int, limit: int, settings: EncodeSettings) -> int:
    """Roughly the size of a record's matrix; 0 if it will surely be skipped."""
    if not words or (words > 2 * limit and settings.too_long == "skip"):
        return 0
    return min(limit, 2 + round(words * (TOKENS_PER_WORD if settings.level == "token" else 1)))


def _of_unknown_words(text: str, words: int, tokenizer: Tokenizer, limit: int, settings: EncodeSettings) -> int:
    """The size of a record's matrix if that is past the token `limit`, as when one unknown token is many words."""
    most, truncates = POSITIONS_PER_TOKEN * limit, settings.too_long == "truncate"
    if settings.level == "token" or words <= limit or (words + 2 > most and not truncates):
        return 0
    tokens = len(tokenizer.split(text, (0, len(text))))
    if tokens >= words or (tokens > limit and not truncates):
        return 0
    return min(most, 2 + words * limit // max(tokens, limit))


def _share_in_spans(corpus: Corpus, settings: EncodeSettings) -> float:
    """How much of the corpus's text --from-span chooses."""
    spanned = corpus.summary.span_sizes
    written = [GENERATED, *[SPEAKER, REASONING] * bool(corpus.first_chat)] if settings.generate else []
    known = list(dict.fromkeys([*spanned, *written]))
    for name in sorted(set(settings.from_span) - set(known)):
        hint = did_you_mean(name, known) or f" It has {', '.join(sorted(known)[:10]) or 'none: see docs/spans.md'}."
        raise AttnwhError(f"--from-span {name}: {corpus.name} has no span of that name.{hint}")
    return sum(spanned[name] for name in set(settings.from_span)) / max(1, sum(n for n, *_ in corpus.sizes()))


def _rows(positions: int, in_spans: float, settings: EncodeSettings) -> int:
    """Roughly how many of a record's rows are kept."""
    if not settings.chooses_rows:
        return positions
    generated = (settings.generate or 0) * any(name in settings.from_span for name in (GENERATED, SPEAKER, REASONING))
    return min(positions, round(positions * in_spans) + generated + (settings.from_last or 1))


def check_room(folder: Folder, sizes: Sizes, staged: Path, workers: int) -> None:
    """Refuse a run that the disk cannot hold. `staged` has what an earlier attempt has written already."""
    needed = sizes.bytes + sizes.scratch_bytes * min(workers, len(sizes.shards)) - files.size(staged)
    if needed > (free := shutil.disk_usage(folder.path).free):
        raise AttnwhError(
            f"This run needs about {decimal(round(needed))}, and {decimal(free)} are free at {folder.path}. "
            "Store less with --no-attention, --layers, --heads or --limit, or choose another --db."
        )
    note(f"{counted_as(sum(sizes.shards), 'sequence')}, about {decimal(round(sizes.bytes))} on disk.")
