"""Corpus readers: one module per format."""

from collections.abc import Iterator
from pathlib import Path

from attnwh.ingest.options import CorpusOptions
from attnwh.ingest.readers import conllu
from attnwh.ingest.readers.source import Source
from attnwh.ingest.records import Record
from attnwh.schema.errors import AttnwhError

DEMO = Path(__file__).parent.parent / "data" / "demo.conllu"


def read(options: CorpusOptions) -> Iterator[Record]:
    path = Path(options.corpus or DEMO)
    if not path.is_file():
        raise AttnwhError(f"There is no file {path}. Check --corpus.")
    return conllu.read(Source(path, str(path), options.encoding), options)
