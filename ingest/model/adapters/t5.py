from attnwh.ingest.model.adapters.base import Adapter


class T5Encoder(Adapter):
    model_types = ("t5", "mt5")
    loader = "AutoModelForTextEncoding"
    blocks_path = "encoder.block"
    attention_path = "layer.0.SelfAttention"
    weights_at = 2
    value_path = "layer.0.SelfAttention.v"
    output_path = "layer.0.SelfAttention.o"
