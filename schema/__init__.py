"""The tables that a warehouse stores, and how their files are laid out and published."""

from attnwh.schema.folder import Folder, Run
from attnwh.schema.heads import Head
from attnwh.schema.parquet.part import PartWriter, TableWriter

__all__ = ["Folder", "Head", "PartWriter", "Run", "TableWriter"]
