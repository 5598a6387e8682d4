from torch import Tensor

from attnwh.ingest.model.adapters.base import Adapter


class Gpt2(Adapter):
    model_types = ("gpt2",)
    blocks_path = "h"
    attention_path = "attn"
    value_path = "attn.c_attn"
    output_path = "attn.c_proj"

    def values_in(self, output: Tensor) -> Tensor:
        return output.chunk(3, dim=-1)[2]  # after the queries and keys

    def output_weights(self, layer: int) -> Tensor:
        weight: Tensor = self.blocks[layer - 1].get_parameter(f"{self.output_path}.weight")
        return weight.view(self.heads, -1, weight.shape[1])  # Conv1D keeps its weights transposed
