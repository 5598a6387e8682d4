"""Storing the results of analyses in their runs, and setting aside those whose spans have changed."""

from attnwh.schema.result_store.writing import digest, storing, storing_parts

__all__ = ["digest", "storing", "storing_parts"]
