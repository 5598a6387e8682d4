"""Model families: one module each."""

from typing import Any

from attnwh.ingest.adapters.base import Adapter
from attnwh.ingest.adapters.bert import Bert
from attnwh.ingest.adapters.distilbert import DistilBert
from attnwh.ingest.adapters.generic import Generic
from attnwh.ingest.adapters.gpt2 import Gpt2
from attnwh.ingest.adapters.llama import Llama
from attnwh.ingest.adapters.t5 import T5Encoder
from attnwh.ingest.adapters.xlnet import XLNet

__all__ = ["Adapter", "family_of"]

FAMILIES: tuple[type[Adapter], ...] = (Bert, DistilBert, XLNet, Gpt2, Llama, T5Encoder)


def family_of(config: Any) -> type[Adapter]:
    if "AutoModel" in str(getattr(config, "auto_map", "")):  # its own code, whatever family it claims
        return Generic
    return next((family for family in FAMILIES if config.model_type in family.model_types), Generic)
