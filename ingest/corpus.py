"""A corpus made ready for any model: read, checked and numbered before anything is written."""

import hashlib
import json
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from typing import IO

from attnwh.ingest import readers
from attnwh.ingest.options import CorpusOptions
from attnwh.ingest.progress import progress
from attnwh.ingest.records import Record
from attnwh.schema.errors import AttnwhError


@dataclass(frozen=True)
class Corpus:
    """The records wait in a temporary file, so a corpus can be gone through often and never held."""

    name: str
    hash: str
    count: int
    annotator: str
    file: IO[str]

    def __iter__(self) -> Iterator[Record]:
        self.file.seek(0)
        for line in self.file:
            origin, _, fields = line.partition("\t")
            yield Record.load(fields, json.loads(origin))


@contextmanager
def prepare(options: CorpusOptions) -> Iterator[Corpus]:
    name = str(options.corpus) if options.corpus else "demo"
    digest, count = hashlib.sha256(), 0
    with tempfile.TemporaryFile("w+", encoding="ascii") as file:
        with progress("Reading", None, "seq", delay=2) as bar:
            for record in islice(readers.read(options), options.limit):
                line = record.dump()
                digest.update(line.encode())
                file.write(f"{json.dumps(record.origin)}\t{line}\n")
                count += 1
                bar.update()
        if not count:
            raise AttnwhError(f"{name} holds no sequences. Check --corpus.")
        yield Corpus(name, digest.hexdigest(), count, "corpus", file)
