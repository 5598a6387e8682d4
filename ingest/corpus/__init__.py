"""The first stage of an ingest: it turns files, or data in memory, into annotated records. Start at prepare.py."""

from attnwh.ingest.corpus.records import Record, Span, Word
from attnwh.ingest.corpus.settings import ReadSettings

__all__ = ["ReadSettings", "Record", "Span", "Word"]
