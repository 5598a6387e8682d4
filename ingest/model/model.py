"""A loaded model: its network behind an adapter, its tokenizer, and what identifies it."""

from dataclasses import dataclass, replace
from typing import Any

from attnwh.ingest.model.adapters import Adapter
from attnwh.ingest.model.tokenizer import Frame, Tokenizer
from attnwh.schema.heads import parse_heads
from attnwh.support import AttnwhError

USUAL_TOKENS = 4096  # one layer's weights for one such sequence take 67 MB a head
UNLIMITED_TOKENS = 512  # what XLNet and T5, which set no limit, were trained on


@dataclass(frozen=True)
class Model:
    name: str  # a hub name, or a folder's absolute path
    revision: str | None
    hash: str
    task: str | None  # of the output head that was loaded with it
    adapter: Adapter
    tokenizer: Tokenizer

    @property
    def classifies(self) -> bool:
        """Whether it picks one of several labels, as a regression or multi-label head does not."""
        config = self.adapter.model.config
        single = getattr(config, "problem_type", None) in (None, "single_label_classification")
        return self.task == "classification" and config.num_labels > 1 and single

    @property
    def labels(self) -> list[str]:
        """A classifier's labels, in the order of its outputs."""
        return [str(name) for _, name in sorted(self.adapter.model.config.id2label.items())]

    @property
    def predicts_next_token(self) -> bool:
        return self.task == "causal" and self.adapter.causal

    def without(self, heads: str | None) -> "Model":
        """This model with the heads of a mask removed."""
        removed = parse_heads(heads, self.adapter.layers, self.adapter.heads, "--mask") if heads else []
        return replace(self, adapter=self.adapter.without(removed)) if removed else self

    def token_limit(self, asked: int | None) -> int:
        most = self.adapter.max_tokens
        if asked and most and asked > most:
            raise AttnwhError(f"--max-tokens {asked} is more than {self.name} can read. Its limit is {most}.")
        return asked or min(most or UNLIMITED_TOKENS, USUAL_TOKENS)

    def frame(self, segments: int, *, bos: bool = True) -> Frame:
        """The special tokens round an input. A causal model reads a pair as one text, after a BOS as its sink."""
        frame = self.tokenizer.frame(1 if self.adapter.causal else segments)
        if not all(frame.gaps[1:-1]):
            frame = self.tokenizer.frame(1)
        if not self.adapter.causal:
            return frame
        original = self.tokenizer.original
        known = (original.bos_token_id, getattr(self.adapter.config, "bos_token_id", None), original.eos_token_id)
        ids: list[Any] = [id for id in known if id in self.tokenizer.special_ids]
        opening = frame.gaps[0] or [replace(self.tokenizer.special(id), special="bos") for id in ids[:1]]
        return Frame([[token for token in opening if bos or token.special != "bos"], frame.gaps[1]], frame.type_ids)
