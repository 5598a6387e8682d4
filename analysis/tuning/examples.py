"""A corpus as training examples: the same tokens that an ingest would give the model."""

import random
from collections import Counter
from dataclasses import dataclass, field, replace

from attnwh.analysis.tuning.feeds import PostFilter
from attnwh.analysis.tuning.settings import FinetuneSettings
from attnwh.ingest.corpus.prepare import prepare
from attnwh.ingest.corpus.settings import CorpusSettings
from attnwh.ingest.encode.encoding import Encoded, encode
from attnwh.ingest.encode.settings import EncodeSettings
from attnwh.ingest.extract.outputs import answers
from attnwh.models.model import Model
from attnwh.support import AttnwhError, Skip
from attnwh.support.settings import Need


@dataclass
class Examples:
    task: str | None
    train: list[Encoded] = field(default_factory=list)
    validation: list[Encoded] = field(default_factory=list)
    hashes: list[str] = field(default_factory=list)
    lacking: list[set[Need]] = field(default_factory=list)  # by corpus
    notes: Counter[str] = field(default_factory=Counter)  # how many inputs were left out or shortened, and why


def load(model: Model, corpus: CorpusSettings, settings: FinetuneSettings, shorten: PostFilter | None) -> Examples:
    """The training and validation examples. `shorten` is for the feeds that are longer than the model."""
    found, feeding = Examples(settings.task), EncodeSettings(max_tokens=settings.max_tokens, too_long="truncate")
    read_in = _read(found, model, corpus, feeding, shorten)
    if settings.validation is not None:
        read, select = replace(corpus.read, corpus=settings.validation), replace(corpus.select, limit=None, sample=None)
        other = _read(found, model, replace(corpus, read=read, select=select), feeding, shorten)
        found.train, found.validation = ([example for _, example in side if example] for side in (read_in, other))
    else:
        distinct = list(dict.fromkeys(doc for doc, _ in read_in))  # skipped ones too, so that every model splits alike
        count = min(len(distinct), max(1, round(settings.validation_share * len(distinct))))
        held = set(random.Random(settings.seed).sample(distinct, count))
        found.validation = [example for doc, example in read_in if example and doc in held]
        found.train = [example for doc, example in read_in if example and doc not in held]
    corpus.read.warn_unused(*set.intersection(*found.lacking))
    if not (found.train and found.validation):
        raise AttnwhError(
            "Training and validation each need a document with labels or answers. Check --corpus, or give --validation."
        )
    return found


def _read(
    found: Examples, model: Model, reading: CorpusSettings, feeding: EncodeSettings, shorten: PostFilter | None
) -> list[tuple[int | None, Encoded | None]]:
    """Each input's document, with its example unless it is left out."""
    examples: list[tuple[int | None, Encoded | None]] = []
    with prepare(reading, truncates=True) as corpus:
        found.lacking.append(corpus.unmet_needs(reading))
        found.hashes.append(corpus.hash)
        for record in corpus:
            try:
                encoded = encode(record, model, feeding)
                found.task = found.task or ("qa" if record.label is None and record.is_question else "classification")
                if found.task == "qa" and not answers.right_span(encoded):
                    raise Skip("no answer in what the model sees")
                if found.task != "qa" and record.label is None:
                    raise Skip("no label")
                if encoded.truncated and shorten and not record.segments:
                    found.notes["filtered"] += 1
                    encoded = encode(shorten(record), model, feeding)
            except Skip as reason:
                found.notes[f"left out: {reason}"] += 1
                examples.append((record.doc_number, None))
                continue
            found.notes.update(["truncated"] * encoded.truncated)
            examples.append((record.doc_number, replace(encoded, record=replace(encoded.record, words=None), words=[])))
    return examples
