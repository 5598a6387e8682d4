"""Cutting a corpus into shards, before any of it is tokenised."""

from dataclasses import dataclass

from attnwh.ingest.corpus import Corpus
from attnwh.ingest.models import Model

LAYER_CELLS = 1 << 25  # in a shard's file of one layer: about 50 MB
SHARD_RECORDS = 4096
SHARD_CHARACTERS = 1 << 20


@dataclass(frozen=True)
class Plan:
    sizes: list[int]  # how many records each shard has
    characters: int


def plan(corpus: Corpus, model: Model) -> Plan:
    sizes: list[int] = []
    cells = characters = total = 0
    for record in corpus:
        if not sizes or cells >= LAYER_CELLS or characters >= SHARD_CHARACTERS or sizes[-1] == SHARD_RECORDS:
            sizes.append(0)
            cells = characters = 0
        n = min(len(record.words or []) + 2, model.adapter.max_tokens)
        sizes[-1] += 1
        cells += model.adapter.heads * n * n
        characters += len(record.text)
        total += len(record.text)
    return Plan(sizes, total)
