"""What a warehouse holds, and how it lies on disk."""

from attnwh.schema.folder import Folder, Run
from attnwh.schema.heads import Head
from attnwh.schema.part import Part

__all__ = ["Folder", "Head", "Part", "Run"]
