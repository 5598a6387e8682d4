"""The first stage: any file, or data in memory, to annotated records. Start at prepare.py."""

from attnwh.ingest.corpus.records import Record, Span, Word
from attnwh.ingest.corpus.settings import ReadSettings

__all__ = ["ReadSettings", "Record", "Span", "Word"]
