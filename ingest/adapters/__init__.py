"""Model families: one module each."""

from typing import Any

from attnwh.ingest.adapters.base import Adapter
from attnwh.ingest.adapters.bert import Bert
from attnwh.ingest.adapters.distilbert import DistilBert

__all__ = ["Adapter", "adapt"]

FAMILIES: tuple[type[Adapter], ...] = (Bert, DistilBert)


def adapt(model: Any) -> Adapter:
    return next(family for family in FAMILIES if model.config.model_type in family.model_types)(model)
