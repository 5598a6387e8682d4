import torch
import transformers
from helpers import matmul_precision


def precisions():
    backends = torch.backends
    return [each.fp32_precision for each in (backends.cuda.matmul, backends.cudnn.conv, backends.mkldnn.matmul)]


def test_a_model_runs_in_full_float32_and_the_programs_own_choice_comes_back(reused, tiny):
    model, seen = transformers.AutoModelForCausalLM.from_pretrained(tiny("llama"), use_kernels=False), set()
    tokenizer = transformers.AutoTokenizer.from_pretrained(tiny("llama"))
    model.model.layers[0].mlp.register_forward_hook(lambda *_: seen.update(precisions()))
    with matmul_precision("medium"):
        reused.ingest(model, tokenizer=tokenizer, corpus=["so it is"], annotator="none", generate=2, run="r")
        assert precisions() == ["tf32", "tf32", "bf16"]
        assert torch.get_float32_matmul_precision() == "medium"
    assert seen == {"ieee"}
