"""The inputs on which a language model scores an answer and its foil, which is a wrong answer to compare it with.

A causal model reads the text and then the answer. A masked model reads the text with as many masks as the answer has
tokens. The answer and the foil share one input where they can, as they do if each is a single token.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from attnwh.models.batches import Tokens
from attnwh.models.model import Model

ADDED = -1  # the origin of a token that belongs to an answer, and so is not in the stored sequence


@dataclass(frozen=True)
class AnswerTokens:
    ids: Sequence[int] = ()
    foil: Sequence[int] = ()

    @property
    def added(self) -> int:
        """How many tokens longer than the sequence its scored input can be."""
        return max(len(self.ids), len(self.foil), 1) - 1


@dataclass(frozen=True)
class ScoredInput:
    """One input of the model. A sequence has one or two, and its scores are the sums of theirs."""

    seq: int
    token_ids: list[int]
    type_ids: list[int]
    origins: list[int]  # for each token, its place in the stored sequence, or ADDED
    answer: AnswerTokens  # what is scored on this input
    first: int  # the token whose logits predict the answer's first token, counted within the stack that gives them
    source_tokens: int = 0
    end_id: int | None = None


def scored_inputs(model: Model, seq: int, stored: Tokens, answer: AnswerTokens) -> Iterator[ScoredInput]:
    """Yield the one or two inputs that score a sequence's answer. A sequence without an answer is read as it is."""
    ids, mask = stored.token_ids, model.tokenizer.original.mask_token_id
    masked = bool(answer.ids) and not model.network.causal
    start = ids.index(mask) if masked else len(ids)
    end = start + ids.count(mask) if masked else start
    first = start - stored.source_tokens - (0 if masked else 1)

    def inserted(tokens: Sequence[int]) -> list[int]:
        return [mask] * len(tokens) if masked else list(tokens[:-1])

    shared = not answer.foil or inserted(answer.ids) == inserted(answer.foil)
    for scored in [answer] if shared else [AnswerTokens(answer.ids), AnswerTokens(foil=answer.foil)]:
        new = inserted(scored.ids or scored.foil)
        origins = [*range(start), *[start if masked else ADDED] * len(new), *range(end, len(ids))]
        types = [stored.type_ids[origin] for origin in origins]
        token_ids = ids[:start] + new + ids[end:]
        yield ScoredInput(seq, token_ids, types, origins, scored, first, stored.source_tokens, stored.end_id)
