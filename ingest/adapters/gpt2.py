from attnwh.ingest.adapters.base import Adapter


class Gpt2(Adapter):
    model_types = ("gpt2",)
    blocks_path = "h"
    attention_path = "attn"
