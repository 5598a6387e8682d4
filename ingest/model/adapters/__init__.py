"""Model families: one module each."""

from typing import Any

from attnwh.ingest.model.adapters.base import Adapter
from attnwh.ingest.model.adapters.bert import Bert
from attnwh.ingest.model.adapters.distilbert import DistilBert
from attnwh.ingest.model.adapters.generic import Generic
from attnwh.ingest.model.adapters.gpt2 import Gpt2
from attnwh.ingest.model.adapters.llama import Llama
from attnwh.ingest.model.adapters.t5 import T5Encoder
from attnwh.ingest.model.adapters.xlnet import XLNet

__all__ = ["Adapter", "family_of"]

FAMILIES: tuple[type[Adapter], ...] = (Bert, DistilBert, XLNet, Gpt2, Llama, T5Encoder)


def family_of(config: Any) -> type[Adapter]:
    if "AutoModel" in str(getattr(config, "auto_map", "")):  # its own code, whatever family it claims
        return Generic
    return next((family for family in FAMILIES if config.model_type in family.model_types), Generic)
