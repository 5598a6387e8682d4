"""A loaded model: its network, its tokenizer, and what identifies it."""

from dataclasses import dataclass, replace
from typing import Any

from attnwh.ingest.model.loading.identity import Identity
from attnwh.ingest.model.loading.tasks import SEQ2SEQ
from attnwh.ingest.model.network.network import Network
from attnwh.ingest.model.settings import MOST_TOKENS, WHOLE_TOKENS
from attnwh.ingest.model.tokenizer import Frame, Tokenizer
from attnwh.support import AttnwhError

USUAL_TOKENS = 4096  # one layer's weights for one such sequence take 67 MB a head
UNLIMITED_TOKENS = 512  # what XLNet and T5, which set no limit, were trained on


def usual_limit(own: int | None, few_rows: bool) -> int:
    """The longest input without --max-tokens. Where only a `few_rows` are kept, length costs little."""
    return min(own or UNLIMITED_TOKENS, MOST_TOKENS if few_rows else USUAL_TOKENS)


@dataclass(frozen=True)
class Model:
    name: str  # a hub name, or a folder's absolute path
    revision: str | None
    identity: Identity
    dtype: str
    task: str | None  # of the output head that was loaded with it
    network: Network
    tokenizer: Tokenizer

    @property
    def classifies(self) -> bool:
        """Whether it picks one of several labels, as a regression or multi-label head does not."""
        config = self.network.model.config
        single = getattr(config, "problem_type", None) in (None, "single_label_classification")
        return self.task == "classification" and config.num_labels > 1 and single

    @property
    def scores(self) -> bool:
        """Whether its output is one number, as a reranker's, a reward model's or a regression's is."""
        return self.task == "classification" and self.network.model.config.num_labels == 1

    @property
    def labels(self) -> list[str]:
        """A classifier's labels, in the order of its outputs."""
        return [str(name) for _, name in sorted(self.network.model.config.id2label.items())]

    @property
    def predicts_next_token(self) -> bool:
        return self.task in ("causal", SEQ2SEQ) and self.network.causal

    @property
    def predicts_tokens(self) -> bool:
        """Whether it is a causal or a masked language model."""
        return self.predicts_next_token if self.network.causal else self.task == "masked"

    def without(self, heads: str | None) -> "Model":
        """This model with the heads of a mask removed."""
        return replace(self, network=self.network.without(self.network.named(heads, "--mask"))) if heads else self

    def token_limit(self, asked: int | None, *, few_rows: bool = False) -> int:
        ceiling = WHOLE_TOKENS if any(layer.whole for layer in self.network.layers.values()) else MOST_TOKENS
        most = min(self.network.max_tokens or ceiling, ceiling)
        if asked and asked > most:
            raise AttnwhError(f"--max-tokens {asked} is more than {self.name} can read. Its limit is {most}.")
        return asked or min(most, usual_limit(self.network.max_tokens, few_rows))

    def frame(self, segments: int, *, bos: bool = True) -> Frame:
        """The special tokens round an input. A causal model reads a pair as one text, after a BOS as its sink."""
        frame = self.tokenizer.frame(1 if self.network.causal else segments)
        if not all(frame.gaps[1:-1]):
            frame = self.tokenizer.frame(1)
        if not self.network.causal:
            return frame
        original = self.tokenizer.original
        known = (original.bos_token_id, getattr(self.network.config, "bos_token_id", None), original.eos_token_id)
        ids: list[Any] = [id for id in known if id in self.tokenizer.special_ids]
        opening = frame.gaps[0] or [replace(self.tokenizer.special(id), special="bos") for id in ids[:1]]
        return Frame([[token for token in opening if bos or token.special != "bos"], frame.gaps[1]], frame.type_ids)
