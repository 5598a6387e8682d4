"""Parquet files, such as a Hugging Face data set's."""

from collections.abc import Iterator

import pyarrow as pa
import pyarrow.parquet as pq

from attnwh.ingest.corpus import ReadSettings
from attnwh.ingest.corpus.formats.source import Source
from attnwh.ingest.corpus.formats.tables import fields
from attnwh.support import first_line


def recognises(source: Source) -> bool:
    return source.magic.startswith(b"PAR1\x15")


def rows(source: Source, settings: ReadSettings) -> Iterator[fields.NamedFields]:
    try:
        with source.seekable() as file:
            parquet = pq.ParquetFile(file)
            source.check_unpacked(
                sum(parquet.metadata.row_group(n).total_byte_size for n in range(parquet.num_row_groups))
            )
            found = (row for batch in parquet.iter_batches(256) for row in batch.to_pylist())
            for number, row in enumerate(found, 1):
                texts = {name: value.decode() for name, value in row.items() if isinstance(value, bytes)}
                yield f"{source.name}, row {number}", row | texts
    except (pa.ArrowException, OSError, ValueError) as error:
        raise source.error(None, f"the Parquet file cannot be read ({first_line(error)}). Write it again.") from None
