"""The options of an ingest. This module is light: `attnwh --help` reads it."""

from dataclasses import dataclass, field
from typing import Any, Literal

from attnwh.schema.options import Options, about, option

ALIASES = {
    "bert": "google-bert/bert-base-cased",
    "bert-uncased": "google-bert/bert-base-uncased",
    "distilbert": "distilbert/distilbert-base-uncased",
}


@dataclass(frozen=True, kw_only=True)
class ComputeOptions(Options):
    device: str = option("auto", "cpu, cuda, cuda:N or mps. auto takes a GPU if there is one.", recorded=False)
    batch_tokens: int | None = option(
        None, "Tokens per batch, padding included: 2,048 on a CPU, 16,384 on a GPU.", least=1, recorded=False
    )


@dataclass(frozen=True, kw_only=True)
class CorpusOptions(Options):
    corpus: Any = option(None, "The corpus file. Without it, the demo corpus.", recorded=False, type=str)
    encoding: str | None = option(None, "The text encoding, where it cannot be detected.", recorded=False)
    limit: int | None = option(None, "Take only the first N sequences.", least=1)


@dataclass(frozen=True, kw_only=True)
class ModelOptions(ComputeOptions):
    model: Any = field(
        kw_only=False,
        metadata=about(f"An alias ({', '.join(ALIASES)}), a hub name or a folder.", recorded=False, type=str),
    )


@dataclass(frozen=True, kw_only=True)
class IngestOptions(CorpusOptions, ModelOptions):
    run: str | None = option(None, "The run's name. Without it, the model's.", recorded=False)
    replace: bool = option(False, "Replace a run of the same name, with its results.", recorded=False)
    feed: Literal["text", "words"] = option("text", "Give the model the text as written, or word by word.")
    precision: Literal["compact", "float32"] = option(
        "compact", "compact keeps a weight w within 1e-5 + w/2000; float32 keeps it exact."
    )
