"""The options of an ingest. This module is light: `attnwh --help` reads it."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from attnwh.ingest.model import masks
from attnwh.support.errors import AttnwhError
from attnwh.support.settings import Options, about, option

ALIASES = {
    "bert": "google-bert/bert-base-cased",
    "bert-uncased": "google-bert/bert-base-uncased",
    "distilbert": "distilbert/distilbert-base-uncased",
    "roberta": "FacebookAI/roberta-base",
    "xlnet": "xlnet/xlnet-base-cased",
    "gpt2": "openai-community/gpt2",
    "t5": "google-t5/t5-small",
}
MOST_TOKENS = 16384
InputFormat = Literal[
    "conllu",
    "text",
    "labelled",
    "wikiextractor",
    "csv",
    "tsv",
    "json",
    "jsonl",
    "parquet",
    "xlsx",
    "pan",
    "squad",
    "hotpotqa",
    "babi",
    "iob2",
    "semeval",
]


@dataclass(frozen=True, kw_only=True)
class SeedOptions(Options):
    seed: int = option(0, "The seed of everything random.", least=0, most=2**32 - 1)


@dataclass(frozen=True, kw_only=True)
class DeviceOptions(Options):
    device: str = option("auto", "cpu, cuda, cuda:N or mps. auto takes a GPU if there is one.", recorded=False)


@dataclass(frozen=True, kw_only=True)
class ComputeOptions(DeviceOptions):
    batch_tokens: int | None = option(
        None, "Tokens per batch, padding included: 2,048 on a CPU, 8,192 on a GPU.", least=1, recorded=False
    )
    trust_remote_code: bool = option(False, "Run the Python code that comes with a checkpoint.", recorded=False)


@dataclass(frozen=True, kw_only=True)
class WorkerOptions(Options):
    workers: int | None = option(
        None,
        "Share the work among N local processes, one per GPU if there are any.",
        least=1,
        most=1024,
        recorded=False,
    )
    scheduler: str | None = option(None, "Or among the workers of the Dask scheduler at this address.", recorded=False)

    @property
    def distributed(self) -> bool:
        return bool(self.scheduler) or (self.workers or 1) > 1

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.workers and self.scheduler:
            raise AttnwhError("A scheduler has its own workers. Give --workers or --scheduler.")
        if self.distributed and not isinstance(getattr(self, "model", None), str | os.PathLike | None):
            raise AttnwhError("Workers load the model themselves. Save it with save_pretrained, and pass the folder.")


@dataclass(frozen=True, kw_only=True)
class CorpusOptions(SeedOptions):
    corpus: Any = option(
        None,
        "A file, a folder, a glob, or - for standard input. Without it, the demo corpus.",
        recorded=False,
        type=str,
    )
    input_format: InputFormat | None = option(None, "Without it, told from the name and content.")
    encoding: str | None = option(None, "The text encoding, where it cannot be detected.")
    sheet: str | None = option(None, "Which sheet of a workbook to read.")
    text_column: str | None = option(None, "The field with the text. Found unaided where it is obvious.")
    pair_column: str | None = option(None, "A field with a second segment. Without it, `text_pair`.")
    label_column: str | None = option(None, "The field or CoNLL-U comment with the label. Without it, `label`.")
    id_column: str | None = option(None, "The field with the input's id. Without it, `id`.")
    doc_column: str | None = option(None, "The field that names the source document. Without it, `doc`.")
    unit: Literal["line", "paragraph", "sentence", "document"] | None = option(
        None, "What one sequence is. Without it: a line of text, a row, a CoNLL-U sentence."
    )
    window: int | None = option(None, "Cut each unit every N words; CoNLL-U, each document.", least=1)
    pair: bool = option(False, "Join neighbouring units of a document as two segments.")
    min_words: int | None = option(None, "Leave out shorter sequences.", least=1)
    max_words: int | None = option(None, "Leave out longer sequences.", least=1)
    sample: int | None = option(None, "Take N sequences at random, kept in corpus order.", least=1)
    limit: int | None = option(None, "Take only the first N sequences.", least=1)
    keep: Sequence[str] = option(
        (), "Keep each match of this pattern as one word. May be repeated.", type=list[str] | None
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if isinstance(self.keep, str):
            object.__setattr__(self, "keep", (self.keep,))
        if self.min_words and self.max_words and self.min_words > self.max_words:
            raise AttnwhError("--min-words is above --max-words, which leaves nothing. Swap them.")

    @property
    def in_memory(self) -> bool:
        return not isinstance(self.corpus, str | os.PathLike | None)


@dataclass(frozen=True, kw_only=True)
class AnnotatorOptions(CorpusOptions, ComputeOptions):
    annotator: Literal["stanza", "none"] = option(
        "stanza", "For text without annotations. none only splits words, by Unicode's rules."
    )
    lang: str = option("en", "The language of Stanza's models.")
    stanza_dir: Path | None = option(None, "The folder of Stanza's models.", recorded=False)


@dataclass(frozen=True, kw_only=True)
class ModelOptions(SeedOptions, ComputeOptions):
    model: Any = field(
        kw_only=False,
        metadata=about(f"An alias ({', '.join(ALIASES)}), a hub name or a folder.", recorded=False, type=str),
    )
    tokenizer: Any = option(None, "For a model in memory, its tokenizer.", recorded=False, python_only=True)
    revision: str | None = option(None, "A branch, tag or commit on the hub.", recorded=False)
    dtype: Literal["float32", "bfloat16", "float16"] = option("float32", "The type that the model computes in.")
    random_init: bool = option(False, "Use the architecture with untrained weights: the control.")
    max_tokens: int | None = option(
        None, "The longest input. Without it, the model's limit, up to 4,096.", least=2, most=MOST_TOKENS
    )


@dataclass(frozen=True, kw_only=True)
class IngestOptions(WorkerOptions, AnnotatorOptions, ModelOptions):
    run: str | None = option(None, "The run's name. Without it, the model's.", recorded=False)
    replace: bool = option(False, "Replace a run of the same name, with its results.", recorded=False)
    feed: Literal["text", "words"] = option("text", "Give the model the text as written, or word by word.")
    level: Literal["word", "token"] = option("word", "token stores attention between tokens, without pooling.")
    pool: Literal["mean", "first"] = option("mean", "A word attends as the mean of its tokens, or as the first.")
    kind: Literal["raw", "effective", "norm", "rollout"] = option("raw", "Which attention to store.")
    too_long: Literal["skip", "truncate"] = option("skip", "What to do with a sequence over the limit.")
    no_bos: bool = option(False, "Start a causal model's input without a BOS token.")
    generate: int | None = option(None, "Append up to N tokens of a causal model's greedy continuation.", least=1)
    layers: str | None = option(None, "Only these layers: 1-4,8.")
    heads: str | None = option(None, "Only these heads: 8-10,9-1 as layer-head, or 3 for head 3 of each layer.")
    mask: Path | None = option(None, "Run the model without the heads in this file, as `prune` saves it.")
    label_map: str | None = option(
        None, "The classifier's label for each of the corpus's: 0=NEGATIVE,1=POSITIVE; or none."
    )
    no_attention: bool = option(False, "Store no weights, only what the standard views need.")
    min_weight: float | None = option(None, "Store only the weights of at least this size.", least=0, most=1)
    top_k: int | None = option(None, "Store only each row's K largest weights.", least=1)
    precision: Literal["compact", "float32"] = option(
        "compact", "compact keeps a weight w within 1e-5 + w/2000; float32 keeps it exact."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.kind == "rollout" and (self.heads or self.mask):
            raise AttnwhError("--kind rollout merges each layer's heads. Leave out --heads and --mask.")
        if self.kind == "effective" and self.dtype != "float32":
            raise AttnwhError("--kind effective would take rounding noise for rank. Use --dtype float32.")
        if self.no_attention and (self.min_weight or self.top_k):
            raise AttnwhError("--no-attention stores no weights to choose from. Leave out --min-weight and --top-k.")
        if self.generate and (self.feed == "words" or self.too_long == "truncate"):
            raise AttnwhError("--generate continues the whole text as written. Leave out --feed and --too-long.")

    @cached_property
    def removed(self) -> str | None:
        return masks.read(Path(self.mask)) if self.mask else None

    def settings(self) -> dict[str, Any]:
        return super().settings() | {"mask": self.removed}

    @property
    def stored(self) -> str:
        return "none" if self.no_attention else "sparse" if self.min_weight or self.top_k else "all"


@dataclass(frozen=True, kw_only=True)
class RunOptions(Options):
    run: str = field(kw_only=False, metadata=about("The run.", recorded=False))


@dataclass(frozen=True, kw_only=True)
class AnnotateOptions(RunOptions):
    spans: Path = field(
        kw_only=False, metadata=about("A file with a row per span: seq or id, name, start, end, and perhaps label.")
    )
