"""The settings of the model stage: which checkpoint to load, and how."""

from typing import Any, Literal

from attnwh.support.settings import OnDevice, Seeded, argument, option

ALIASES = {
    "bert": "google-bert/bert-base-cased",
    "bert-uncased": "google-bert/bert-base-uncased",
    "distilbert": "distilbert/distilbert-base-uncased",
    "roberta": "FacebookAI/roberta-base",
    "xlnet": "xlnet/xlnet-base-cased",
    "gpt2": "openai-community/gpt2",
    "t5": "google-t5/t5-small",
}


class LoadSettings(OnDevice):
    """What may differ each time that one model is loaded."""

    tokenizer: Any = option(None, "For a model in memory, its tokenizer.", recorded=False, python_only=True)
    trust_remote_code: bool = option(False, "Run the Python code that comes with a checkpoint.", recorded=False)


class ModelSettings(Seeded, LoadSettings):
    model: Any = argument(f"An alias ({', '.join(ALIASES)}), a hub name or a folder.", kw_only=False)
    revision: str | None = option(None, "A branch, tag or commit on the hub.", recorded=False)
    dtype: Literal["float32", "bfloat16", "float16"] = option("float32", "The type that the model computes in.")
    random_init: bool = option(False, "Use the architecture with untrained weights: the control.")
