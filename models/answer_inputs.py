"""The inputs on which a language model scores an answer and its foil, which is a wrong answer to compare it with.

A causal model reads the text and then the answer. A masked model reads the text with as many masks as the answer has
tokens. An answer or a foil may be a list of options, any of which will do. Options share one input where they can, as
they do if each is a single token.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from attnwh.models.batches import Tokens
from attnwh.models.media.reader import Files
from attnwh.models.model import Model

ADDED = -1  # the origin of a token that belongs to an answer, and so is not in the stored sequence
Options = Sequence[Sequence[int]]  # the token ids of each option


@dataclass(frozen=True)
class AnswerTokens:
    """The options of an answer, and those of its foil. A plain answer has one."""

    right: Options = ()
    wrong: Options = ()
    texts: Sequence[str] = ()  # of all the options, as the corpus spells them. Only an ingest knows them.

    @property
    def options(self) -> Options:
        return [*self.right, *self.wrong]

    @property
    def added(self) -> int:
        """How many tokens longer than the sequence its scored input can be."""
        return max(map(len, self.options), default=1) - 1


@dataclass(frozen=True)
class ScoredInput:
    """One input of the model. A sequence has several if its answers cannot share one."""

    seq: int
    token_ids: list[int]
    type_ids: list[int]
    origins: list[int]  # for each token, its place in the stored sequence, or ADDED
    answer: AnswerTokens  # what is scored on this input
    first: int  # the token whose logits predict the answer's first token, counted within the stack that gives them
    source_tokens: int = 0
    end_id: int | None = None
    number: int = 0  # its place among the sequence's inputs
    count: int = 1  # how many inputs the sequence has
    files: Files = ()


def scored_inputs(model: Model, seq: int, stored: Tokens, answer: AnswerTokens) -> Iterator[ScoredInput]:
    """Yield the inputs that score a sequence's answer. A sequence without an answer is read as it is."""
    ids, mask = stored.token_ids, model.tokenizer.original.mask_token_id
    masked = bool(answer.right) and not model.network.causal
    start = ids.index(mask) if masked else len(ids)
    end = start + ids.count(mask) if masked else start
    first = start - stored.source_tokens - (0 if masked else 1)
    groups = group_by_inserted(answer, mask if masked else None) or {(): answer}
    for number, (new, scored) in enumerate(groups.items()):
        origins = [*range(start), *[start if masked else ADDED] * len(new), *range(end, len(ids))]
        types = [stored.type_ids[origin] for origin in origins]
        token_ids = [*ids[:start], *new, *ids[end:]]
        yield ScoredInput(
            seq,
            token_ids,
            types,
            origins,
            scored,
            first,
            stored.source_tokens,
            stored.end_id,
            number,
            len(groups),
            stored.files,
        )


def group_by_inserted(answer: AnswerTokens, mask: int | None) -> dict[tuple[int, ...], AnswerTokens]:
    """Group the options by the tokens that the model must read to score them. `mask` is None for a causal model."""
    groups: dict[tuple[int, ...], tuple[list[Sequence[int]], list[Sequence[int]]]] = defaultdict(lambda: ([], []))
    for side, options in enumerate([answer.right, answer.wrong]):
        for tokens in options:
            inserted = tokens[:-1] if mask is None else [mask] * len(tokens)
            groups[tuple(inserted)][side].append(tokens)
    return {inserted: AnswerTokens(*sides) for inserted, sides in groups.items()}
