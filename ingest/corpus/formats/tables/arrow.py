"""Parquet and Arrow files, such as a Hugging Face data set's, with the names of its classes."""

import json
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from typing import IO

import pyarrow as pa
import pyarrow.parquet as pq

from attnwh.ingest.corpus import ReadSettings
from attnwh.ingest.corpus.formats.input_file import InputFile
from attnwh.ingest.corpus.formats.tables import fields
from attnwh.ingest.corpus.formats.values import ClassLabel
from attnwh.support import first_line

BATCH = 256
Opened = tuple[pa.Schema, Iterable[pa.RecordBatch]]


def is_parquet(source: InputFile) -> bool:
    return source.magic.startswith(b"PAR1\x15")


def is_arrow(source: InputFile) -> bool:
    return source.magic.startswith((b"ARROW1\0\0", b"\xff\xff\xff\xff"))


def _open_parquet(source: InputFile, file: IO[bytes]) -> Opened:
    parquet = pq.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False)  # or a row group is read whole
    source.check_unpacked(sum(parquet.metadata.row_group(n).total_byte_size for n in range(parquet.num_row_groups)))
    return parquet.schema_arrow, parquet.iter_batches(BATCH)


def _open_arrow(source: InputFile, file: IO[bytes]) -> Opened:
    if source.magic.startswith(b"ARROW1"):
        reader = pa.ipc.open_file(file)
        return reader.schema, map(reader.get_batch, range(reader.num_record_batches))
    stream = pa.ipc.open_stream(file)
    return stream.schema, stream


def _rows(
    kind: str, opened: Callable[[InputFile, IO[bytes]], Opened], source: InputFile, settings: ReadSettings
) -> Iterator[fields.NamedFields]:
    try:
        with source.seekable() as file:
            schema, batches = opened(source, file)
            classes, number, size = _class_names(schema), 0, 0
            for batch in batches:
                source.check_unpacked(size := size + batch.nbytes * (kind == "Arrow"))
                batch.validate(full=True)
                for row in (row for at in range(0, len(batch), BATCH) for row in batch.slice(at, BATCH).to_pylist()):
                    row |= {name: ClassLabel.of(row[name], known) for name, known in classes.items()}
                    yield f"{source.name}, row {(number := number + 1)}", row
    except (pa.ArrowException, OSError, ValueError) as error:
        raise source.error(None, f"the {kind} file cannot be read ({first_line(error)}). Write it again.") from None


parquet_rows, arrow_rows = partial(_rows, "Parquet", _open_parquet), partial(_rows, "Arrow", _open_arrow)


def _class_names(schema: pa.Schema) -> dict[str, list[str]]:
    """For each column of classes, their names, which Hugging Face keeps in the schema's metadata."""
    with suppress(LookupError, TypeError, ValueError, AttributeError):
        features = json.loads(schema.metadata[b"huggingface"])["info"]["features"].items()
        found = {name: feature for name, feature in features if name in schema.names and "names" in feature}
        return {name: list(map(str, feature["names"])) for name, feature in found.items() if feature.get("_type")}
    return {}
