from attnwh.ingest.model.adapters.base import Adapter


class DistilBert(Adapter):
    model_types = ("distilbert",)
    blocks_path = "transformer.layer"
    attention_path = "attention"
    value_path = "attention.v_lin"
    output_path = "attention.out_lin"
