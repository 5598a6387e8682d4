"""A loaded model: its network, its tokenizer, and what identifies it."""

from dataclasses import dataclass, replace
from typing import Any

from attnwh.models.loading.code import has_unused_code
from attnwh.models.loading.embedders import Embedder
from attnwh.models.loading.identity import Identity
from attnwh.models.loading.tasks import SEQ2SEQ, task_of
from attnwh.models.network import lengths
from attnwh.models.network.network import Network
from attnwh.models.settings import MOST_TOKENS, WHOLE_TOKENS
from attnwh.models.tokenizer import Frame, Token, Tokenizer
from attnwh.schema.tables import STOCK_CODE
from attnwh.support import AttnwhError
from attnwh.support.media import Modality

USUAL_TOKENS = 4096  # one layer's weights for one such sequence take 67 MB a head
UNLIMITED_TOKENS = 512  # what XLNet and T5, which set no limit, were trained on


def usual_limit(own: int | None, few_rows: bool) -> int:
    """Return the token limit that applies without --max-tokens, given the model's `own` limit.

    If only `few_rows` are kept, as with --from-span, a long input costs little, so the limit is higher.
    """
    return min(own or UNLIMITED_TOKENS, MOST_TOKENS if few_rows else USUAL_TOKENS)


def why_limited(limit: int, config: Any, embedder: Embedder | None, positions: int | None) -> str:
    """Explain a token limit that is lower than the model's positions suggest, as a sentence to append, or give ''."""
    if limit == lengths.longest_dense(config):
        remedy = 'For full attention at any length, set "attention_type" to "original_full" in its config.json.'
        return f" {lengths.SPARSE.format(limit)} {remedy}"
    if embedder and limit == embedder.max_tokens != positions:
        return f" sentence-transformers gives this model at most {limit:,} tokens."
    return ""


@dataclass(frozen=True)
class Model:
    name: str  # a hub name, or a folder's absolute path
    revision: str | None
    identity: Identity
    dtype: str
    task: str | None  # the task of the output head, if one was loaded
    network: Network
    tokenizer: Tokenizer
    embedder: Embedder | None = None  # if it is a sentence-transformers checkpoint

    @property
    def modality(self) -> Modality:
        """What the model was loaded to read, with or without text."""
        return self.network.media.modality if self.network.media else "text"

    @property
    def classifies(self) -> bool:
        """Whether the model picks one of several labels. A regression or multi-label head does not."""
        config = self.network.model.config
        single = getattr(config, "problem_type", None) in (None, "single_label_classification")
        return self.task == "classification" and config.num_labels > 1 and single

    @property
    def scores(self) -> bool:
        """Whether the model's output is one number, as a reranker's, a reward model's or a regression's is."""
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
        """Whether the model is a causal or a masked language model."""
        return self.predicts_next_token if self.network.causal else self.task == "masked"

    def without(self, heads: str | None) -> "Model":
        """Return this model without the heads that --mask names."""
        return replace(self, network=self.network.without(self.network.named(heads, "--mask"))) if heads else self

    def token_limit(self, asked: int | None, *, few_rows: bool = False) -> int:
        """Return the most tokens that an input may have. `asked` is the value of --max-tokens."""
        ceiling = WHOLE_TOKENS if self.network.holds_whole_matrices else MOST_TOKENS
        most = min(self.network.max_tokens or ceiling, ceiling)
        if asked and asked > most:
            raise AttnwhError(
                f"--max-tokens {asked} is more than {self.name} can read. Its limit is {most}.{self.why_limited(most)}"
            )
        model_limit = (self.embedder and self.embedder.max_tokens) or self.network.max_tokens
        return asked or min(most, usual_limit(model_limit, few_rows))

    def why_limited(self, limit: int) -> str:
        return why_limited(limit, self.network.config, self.embedder, self.network.max_tokens)

    @property
    def which_code(self) -> str | None:
        """A sentence that says whose code ran the model, or None if the checkpoint has no code of its own."""
        if self.identity.code != STOCK_CODE:
            return f"The model ran with its own code: {self.identity.code}."
        if not has_unused_code(self.network.model, self.tokenizer.original):
            return None
        remedy = " To run that code, give --trust-remote-code." if self.identity.has_untrusted_code else ""
        stock = f"{type(self.network.model).__name__} and {type(self.tokenizer.original).__name__}"
        return f"The model ran with transformers' {stock}, and not with the code that its checkpoint names.{remedy}"

    @property
    def continues_text(self) -> bool:
        """Whether the model is a causal language model, and not a classifier or an embedder built on one."""
        config = self.network.model.config
        # The output head may not have been loaded, and then the configuration says what it was for.
        task = self.task or (task_of(config) if config.architectures else "causal")
        return task == "causal" and self.network.causal and not (self.embedder or self.network.decodes)

    @property
    def added_start(self) -> Token | None:
        """The token that attnwh puts before a language model's plain text, if its tokenizer puts none there."""
        return self.start_token() if self.continues_text else None

    def start_token(self) -> Token | None:
        """Return the token that should start this model's texts, or None if its tokenizer adds one itself."""
        original = self.tokenizer.original
        known = (original.bos_token_id, getattr(self.network.config, "bos_token_id", None), original.eos_token_id)
        ids = [id for id in known if id in self.tokenizer.special_ids and id is not None]
        if not ids or self.tokenizer.frame(1).gaps[0]:
            return None
        return replace(self.tokenizer.special(ids[0]), special="bos")

    def frame(self, segments: int, *, bos: bool = True) -> Frame:
        """Return the special tokens that go around plain text: the tokenizer's, and a language model's `added_start`.

        A causal language model reads a pair of segments as one text.
        """
        frame = self.tokenizer.frame(1 if self.continues_text else segments)
        if self.network.has_types and not self.tokenizer.gives_types:
            frame = frame.without_types()
        if not self.network.causal:
            return frame
        start = self.added_start
        opening = [start] if start else frame.gaps[0]
        return replace(frame, gaps=[[token for token in opening if bos or token.special != "bos"], *frame.gaps[1:]])
