"""Finds the pictures and sounds of a stored run again, and checks that they have not changed."""

from collections import defaultdict
from collections.abc import Collection
from pathlib import Path

import pyarrow.parquet as pq

from attnwh.schema import Run
from attnwh.schema.media import MEDIA, MEDIA_SOURCES
from attnwh.support import AttnwhError, Skip
from attnwh.support.media import MediaFile, as_data_url, checksum

DESCRIBED = ("modality", "name", "hash", "width", "height", "seconds")


def stored_files(run: Run, shard: Path, seqs: Collection[int]) -> dict[int, list[MediaFile]]:
    """Return the files of some sequences. `shard` is their shard's file of any table."""
    if run.modality == "text" or not run.file(MEDIA, shard).exists():
        return {}
    described = pq.ParquetFile(run.file(MEDIA, shard)).read(DESCRIBED).to_pylist()
    files = defaultdict(list)
    for about, row in zip(described, pq.ParquetFile(run.file(MEDIA_SOURCES, shard)).read().to_pylist(), strict=True):
        if row["seq"] in seqs:
            file = MediaFile(source=row["path"] or as_data_url(row["content"]), **about)
            _require_unchanged(run, file)
            files[row["seq"]].append(file)
    return files


def _require_unchanged(run: Run, file: MediaFile) -> None:
    try:
        problem = None if checksum(file) == file.hash else f"{file} has changed"
    except Skip as reason:
        problem = str(reason)
    if problem:
        remedy = "Ingest" if file.is_embedded else f"Put the original back at {file.source}, or ingest"
        raise AttnwhError(f"Run {run.name!r} needs its files to run again, and {problem}. {remedy} it with --replace.")
