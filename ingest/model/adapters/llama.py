from attnwh.ingest.model.adapters.base import Adapter


class Llama(Adapter):
    """Llama and its kin, in which groups of heads share their keys and values."""

    model_types = ("llama", "mistral", "qwen2", "qwen3")
    blocks_path = "layers"
    attention_path = "self_attn"
    value_path = "self_attn.v_proj"
    output_path = "self_attn.o_proj"
