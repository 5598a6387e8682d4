"""Encoding a batch of records into all that the model, the extractor and the writer need of them.

Whatever costs time for each word is done here, since other processes can do it ahead of the model. The words come back
as Arrow tables and arrays, which are cheap to send and to hold.
"""

import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Self

import pyarrow as pa
from more_itertools import constrained_batches

from attnwh.ingest.corpus.annotation import Annotator
from attnwh.ingest.corpus.records import PackedRecord, Record
from attnwh.ingest.encode.encoding import Encoded, aligned, encode, tokenise
from attnwh.ingest.encode.outputs import generated
from attnwh.ingest.encode.outputs.given import GivenOutput, as_output
from attnwh.ingest.encode.settings import EncodeSettings
from attnwh.ingest.extract.layout import Positions
from attnwh.ingest.extract.summaries.span_totals import Spans
from attnwh.models.languages import Codes
from attnwh.models.model import Model
from attnwh.schema import tables
from attnwh.schema.media import MEDIA, MEDIA_SOURCES
from attnwh.schema.parquet.part import as_arrow
from attnwh.support import Row, Skip
from attnwh.support.media import MediaFile
from attnwh.support.parallel.executor import Advance

BATCH_CHARACTERS = 20_000
Records = Mapping[int, PackedRecord]  # by seq


@dataclass
class EncodedRecords:
    """Some records, encoded. Everything is in order of seq."""

    items: dict[int, Encoded] = field(default_factory=dict)  # without their words
    positions: dict[int, Positions] = field(default_factory=dict)
    spans: dict[int, Spans] = field(default_factory=dict)  # only where some span attends
    rows: dict[str, pa.Table] = field(default_factory=dict)  # of the tables that describe the inputs

    @classmethod
    def joined(cls, batches: Iterable[Self]) -> Self:
        whole, chunks = cls(), []
        for batch in batches:
            whole.items |= batch.items
            whole.positions |= batch.positions
            whole.spans |= batch.spans
            chunks.append(batch.rows)
        whole.rows = {name: pa.concat_tables(rows[name] for rows in chunks) for name in chunks[0]}
        return whole


def encoding_batches(records: Records) -> Iterator[Records]:
    """Divide records into batches of consecutive ones."""
    lengths = {seq: packed.record.size for seq, packed in records.items()}
    batches = constrained_batches(records, BATCH_CHARACTERS, get_len=lengths.__getitem__, strict=False)
    return ({seq: records[seq] for seq in seqs} for seqs in batches)


@dataclass(frozen=True)
class Encoder:
    model: Model
    settings: EncodeSettings
    languages: Codes
    pools_first: bool  # whether a word attends as its first token

    def encode(self, records: Records) -> EncodedRecords:
        results: dict[int, Encoded | Skip] = {}
        for seq, packed in records.items():
            try:
                results[seq] = encode(packed.unpack(), self.model, self.settings, self.languages)
            except Skip as reason:
                results[seq] = reason
        return self._condensed(records, results)

    def generate(
        self, records: Records, annotator: Annotator, advance: Advance, given: Mapping[int, GivenOutput] | None = None
    ) -> EncodedRecords:
        """Encode records with what the model writes after them, unless that is `given`. Progress is in characters."""
        results: dict[int, Encoded | Skip] = {}
        prompts, outputs = {}, {}
        for seq, packed in records.items():
            try:
                prompt = tokenise(packed.unpack(), self.model, self.settings, self.languages)
                if given and seq in given:
                    outputs[seq] = as_output(given[seq], prompt, self.model, self.settings)
                prompts[seq] = prompt
            except Skip as reason:
                results[seq] = reason
                advance(packed.record.size)
        for batch in generated.with_outputs(prompts, self.model, self.settings, annotator, outputs):
            for seq, item in batch.items():
                try:
                    results[seq] = item if isinstance(item, Skip) else aligned(item, self.model, self.settings)
                except Skip as reason:
                    results[seq] = reason
                advance(records[seq].record.size)
        return self._condensed(records, results)

    def _condensed(self, records: Records, results: Mapping[int, Encoded | Skip]) -> EncodedRecords:
        found, items, skipped = EncodedRecords(), {}, []
        for seq, packed in records.items():
            item, record = results[seq], packed.record
            if isinstance(item, Skip):
                skipped.append(_identifying_columns(seq, record) | {"reason": f"{item} ({record.origin})"})
                continue
            items[seq] = item
            found.items[seq] = replace(item, record=replace(item.record, words=None), words=[])
            found.positions[seq] = Positions(item, first=self.pools_first)
            spans = Spans(item) if item.record.spans or item.regions else None
            if spans and len(spans.attending):
                found.spans[seq] = spans
        rows = {
            tables.SKIPPED: skipped,
            tables.SEQUENCES: [_sequence_row(seq, item) for seq, item in items.items()],
            tables.ALIGNMENTS: [{"seq": seq, **vars(item.alignment)} for seq, item in items.items()],
            tables.WORDS: [{"seq": seq, **row} for seq, item in items.items() for row in item.words],
        }
        files = [(seq, *each) for seq, item in items.items() for each in enumerate(item.record.files)]
        rows[MEDIA] = [{"seq": seq, "file": number, **asdict(file)} for seq, number, file in files]
        rows[MEDIA_SOURCES] = [{"seq": seq, "file": number, **_source_columns(file)} for seq, number, file in files]
        found.rows = {table.name: as_arrow(table, its_rows) for table, its_rows in rows.items()}
        return found


def _source_columns(file: MediaFile) -> Row:
    return {"content": file.content} if file.is_embedded else {"path": file.source}


def _identifying_columns(seq: int, record: Record) -> Row:
    doc = f"(seq {seq})" if record.doc is None else record.doc
    return {"seq": seq, "source_id": record.source_id, "doc": doc, "doc_number": record.doc_number}


def _sequence_row(seq: int, item: Encoded) -> Row:
    return {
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
