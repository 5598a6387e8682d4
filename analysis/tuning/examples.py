"""A corpus as training examples: the same tokens that an ingest would give the model."""

import random
from collections import Counter
from dataclasses import dataclass, field, fields, replace
from typing import Any

from attnwh.analysis.options import FinetuneOptions
from attnwh.analysis.tuning.feeds import PostFilter
from attnwh.ingest.corpus.prepare import prepare
from attnwh.ingest.corpus.records import QUESTION, Range, Record, Skip
from attnwh.ingest.encode.align import Alignment
from attnwh.ingest.encode.encoding import encode
from attnwh.ingest.extract import answers
from attnwh.ingest.model.checkpoints import Model
from attnwh.ingest.options import AnnotatorOptions, CorpusOptions, IngestOptions
from attnwh.support.errors import AttnwhError


@dataclass(frozen=True)
class Example:
    record: Record
    alignment: Alignment
    context: list[Range | None]


@dataclass
class Examples:
    task: str | None
    train: list[Example] = field(default_factory=list)
    validation: list[Example] = field(default_factory=list)
    hashes: list[str] = field(default_factory=list)
    notes: Counter[str] = field(default_factory=Counter)  # how many inputs were left out or shortened, and why


def load(model: Model, options: FinetuneOptions) -> Examples:
    found = Examples(options.task)
    reading = AnnotatorOptions(annotator="none", **{f.name: getattr(options, f.name) for f in fields(CorpusOptions)})
    found.train = _read(found, model, reading, options)
    if options.validation is not None:
        found.validation = _read(
            found, model, replace(reading, corpus=options.validation, limit=None, sample=None), options
        )
    else:
        docs: list[Any] = [example.record.doc or n for n, example in enumerate(found.train)]
        distinct = list(dict.fromkeys(docs))
        held = set(
            random.Random(options.seed).sample(
                distinct, min(len(distinct), max(1, round(options.validation_share * len(distinct))))
            )
        )
        found.validation = [example for example, doc in zip(found.train, docs, strict=True) if doc in held]
        found.train = [example for example, doc in zip(found.train, docs, strict=True) if doc not in held]
    if not (found.train and found.validation):
        raise AttnwhError(
            "Training and validation each need a document with labels or answers. Check --corpus, or give --validation."
        )
    return found


def _read(found: Examples, model: Model, reading: AnnotatorOptions, options: FinetuneOptions) -> list[Example]:
    feeding = IngestOptions(options.model, max_tokens=options.max_tokens, too_long="truncate")
    shorten = PostFilter(options) if options.filter_model else None
    examples = []
    with prepare(reading) as corpus:
        found.hashes.append(corpus.hash)
        for record in corpus:
            try:
                encoded = encode(record, model, feeding)
                asks = record.label is None and any(span.name == QUESTION for span in record.spans)
                found.task = found.task or ("qa" if asks else "classification")
                if found.task == "qa" and not answers.right_span(record, encoded.context):
                    raise Skip("no answer in what the model sees")
                if found.task != "qa" and record.label is None:
                    raise Skip("no label")
                if encoded.truncated and shorten and not record.segments:
                    found.notes["filtered"] += 1
                    encoded = encode(shorten(record), model, feeding)
            except Skip as reason:
                found.notes[f"left out: {reason}"] += 1
                continue
            found.notes.update(["truncated"] * encoded.truncated)
            examples.append(Example(replace(encoded.record, words=None), encoded.alignment, encoded.context))
    return examples
