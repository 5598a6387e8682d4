"""Computing and writing one shard, which is a fixed range of `seq`. Its files depend only on its `Shard`."""

import json
import tempfile
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path

from attnwh.ingest import own_measures
from attnwh.ingest.corpus import Record, annotation
from attnwh.ingest.corpus.settings import AnnotatorSettings
from attnwh.ingest.encode.encoding import Encoded, encode
from attnwh.ingest.encode.settings import EncodeSettings
from attnwh.ingest.extract.extractor import Extractor
from attnwh.ingest.extract.outputs import margins
from attnwh.ingest.extract.outputs.predictions import Outputs, outputs_of
from attnwh.ingest.extract.settings import ExtractSettings, StorageSettings
from attnwh.ingest.extract.spool import Spool
from attnwh.models.batches import Batch, in_batches
from attnwh.models.languages import Codes
from attnwh.models.model_ref import ModelRef
from attnwh.schema import PartWriter, tables
from attnwh.schema.results import SPANS
from attnwh.support import AttnwhError, Row, Skip, memory
from attnwh.support.executor import Advance

GENERATING_SHARE = 0.9  # of a shard's time that goes into --generate, for the progress bar


@dataclass(frozen=True)
class Shard:
    """Everything that a worker needs to write one shard."""

    part: PartWriter
    first: int  # the seq of the first record
    records: list[Record]
    annotator: str  # the one that annotated the corpus
    labels: dict[str, int]  # a classifier's id for each of the corpus's labels
    abstains: bool  # whether some of the corpus's questions have no answer
    languages: Codes
    model: ModelRef
    annotate: AnnotatorSettings  # for the words that --generate adds
    encode: EncodeSettings
    extract: ExtractSettings
    storage: StorageSettings
    measures: list[own_measures.Measure]
    run: str


def write_shard(shard: Shard, advance: Advance) -> None:
    compute_shard(shard, advance)()


def compute_shard(shard: Shard, advance: Advance) -> Callable[[], None]:
    """Run the model, and return a function that writes the results. Progress is counted in characters."""
    model, settings = shard.model.model, shard.encode
    if not shard.part.scratch.is_dir():
        raise AttnwhError(f"A worker cannot see {shard.part.folder}. Put --db on a file system that all of them share.")
    encoded: dict[int, Encoded] = {}
    skipped = []
    annotator = annotation.create(shard.annotator, shard.annotate) if settings.generate else annotation.split_only
    encoding_share = GENERATING_SHARE if settings.generate else 0
    for seq, record in enumerate(shard.records, shard.first):
        try:
            encoded[seq] = encode(record, model, settings, annotator, shard.languages)
        except Skip as reason:
            skipped.append(_identifying_columns(seq, record) | {"reason": f"{reason} ({record.origin})"})
        advance(len(record.text) * (encoding_share if seq in encoded else 1))
    with ExitStack() as cleanup:
        spool = cleanup.enter_context(closing(Spool(shard.part.scratch)))
        extractor = Extractor(encoded, model.network, shard.extract, shard.storage, spool)
        outputs = outputs_of(model, encoded, shard.labels, shard.abstains, max(extractor.kind.heads))

        def run_batch(batch: Batch) -> None:
            outputs.run(model.network, batch, extractor.callback_for(batch))
            outputs.predictions |= margins.predictions(model, {seq: encoded[seq] for seq in batch.seqs}, batch.budget)

        alignments = {seq: item.alignment for seq, item in encoded.items()}
        for batch, _ in in_batches(model.network, alignments, settings.batch_tokens, run_batch):
            advance((1 - encoding_share) * sum(len(shard.records[seq - shard.first].text) for seq in batch.seqs))
        cleanup.pop_all()  # on success, `write` closes the spool
    memory.release()

    def write() -> None:
        with closing(spool), shard.part as part:
            part.write_rows(tables.SKIPPED, skipped)
            if encoded:
                extractor.write(part)
                _write_text(part, encoded, outputs)
            if encoded and shard.measures:
                with tempfile.TemporaryDirectory(dir=part.scratch) as place:
                    weights = PartWriter(Path(place), Path(place), part.id, part.name, [])
                    extractor.write_unrounded_weights(weights)
                    own_measures.write(shard.measures, part, weights, shard.run)
        memory.release()

    return write


def _identifying_columns(seq: int, record: Record) -> Row:
    doc = f"(seq {seq})" if record.doc is None else record.doc
    return {"seq": seq, "source_id": record.source_id, "doc": doc, "doc_number": record.doc_number}


def _write_text(part: PartWriter, encoded: dict[int, Encoded], outputs: Outputs) -> None:
    sequences = (
        {
            **_identifying_columns(seq, item.record),
            "text": item.record.text,
            "label": item.record.label,
            "label_name": item.record.label_name,
            "meta": json.dumps(item.record.meta, ensure_ascii=False),
            "length": item.alignment.length,
            "truncated": item.truncated,
            "segment_starts": [start for start, _ in item.record.parts],
            "segment_ends": [end for _, end in item.record.parts],
            "token_ids": item.alignment.token_ids,
        }
        for seq, item in encoded.items()
    )
    part.write_rows(tables.SEQUENCES, sequences)
    part.write_rows(tables.ALIGNMENTS, ({"seq": seq, **vars(item.alignment)} for seq, item in encoded.items()))
    part.write_rows(tables.WORDS, ({"seq": seq, **row} for seq, item in encoded.items() for row in item.words))
    spans = {seq: item.record.spans + outputs.spans.get(seq, []) for seq, item in encoded.items()}
    part.write_rows(
        SPANS, (span.row(seq) | {"attached": False} for seq, its_spans in spans.items() for span in its_spans)
    )
    part.write_rows(tables.PREDICTIONS, ({"seq": seq, **row} for seq, row in sorted(outputs.predictions.items())))
