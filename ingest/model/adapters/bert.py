from attnwh.ingest.model.adapters.base import Adapter


class Bert(Adapter):
    model_types = ("bert", "roberta", "xlm-roberta", "camembert", "electra")
    blocks_path = "encoder.layer"
    attention_path = "attention.self"
    value_path = "attention.self.value"
    output_path = "attention.output.dense"
