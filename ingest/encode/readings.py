"""An answer as tokens, and the inputs on which a language model scores it.

A causal model reads the text and then the answer. A masked model reads the text with as many masks as the answer has
tokens. An answer and its foil share one input where they can, as they do if each is one token.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from attnwh.ingest.corpus.records import ModelText, Record
from attnwh.ingest.encode.align import Alignment
from attnwh.models.model import Model
from attnwh.models.tokenizer import Token, Tokenizer
from attnwh.support import Skip, counted_as

CONTEXT = 200  # characters before an answer that are tokenised with it
ADDED = -1


@dataclass(frozen=True)
class Answer:
    ids: Sequence[int] = ()
    foil: Sequence[int] = ()

    @property
    def added(self) -> int:
        """How many tokens longer than the sequence a reading can be."""
        return max(len(self.ids), len(self.foil), 1) - 1


@dataclass(frozen=True)
class Reading:
    """One input of the model. A sequence's figures are the sums of those of its readings."""

    seq: int
    token_ids: list[int]
    type_ids: list[int]
    origins: list[int]  # for each token, its place in the stored sequence, or ADDED
    answer: Answer  # what is scored on it
    first: int  # the token whose logits are for the answer's first, in the stack that gives them
    source_tokens: int = 0
    end_id: int | None = None


def readings(model: Model, seq: int, stored: Alignment, answer: Answer) -> Iterator[Reading]:
    """A sequence's one or two readings. Without an answer, it is read as it is."""
    ids, mask = stored.token_ids, model.tokenizer.original.mask_token_id
    masked = bool(answer.ids) and not model.network.causal
    start, end = (ids.index(mask), ids.index(mask) + ids.count(mask)) if masked else (len(ids), len(ids))

    def shown(tokens: Sequence[int]) -> list[int]:
        return [mask] * len(tokens) if masked else list(tokens[:-1])

    shared = not answer.foil or shown(answer.ids) == shown(answer.foil)
    for own in [answer] if shared else [Answer(answer.ids), Answer(foil=answer.foil)]:
        new = shown(own.ids or own.foil)
        origins = [*range(start), *[start if masked else ADDED] * len(new), *range(end, len(ids))]
        types = [stored.type_ids[origin] for origin in origins]
        first = start - stored.source_tokens - (not masked)
        yield Reading(
            seq, ids[:start] + new + ids[end:], types, origins, own, first, stored.source_tokens, stored.end_id
        )


def answer_of(
    record: Record, fed: ModelText, start: int, tokens: list[Token], tokenizer: Tokenizer, *, causal: bool
) -> Answer:
    """The tokens of an answer and foil where they would stand in the text from `start`, or raise `Skip`."""
    texts = list(filter(None, [record.answer, record.foil]))
    if causal:
        before = prompt(record, own := fed.text[start:])
        space = " " * (record.spaced and (before != own or bool(before[-1:].strip())))
        if record.spaced and fed.before_answer is not None:
            space = own[len(before) :] + fed.before_answer
    else:
        before, space = _before_mask(fed, tokens, tokenizer)
    if record.answers_are_ids:
        answer = Answer(*(_given_ids(text, tokenizer) for text in texts))
    else:
        answer = Answer(*(_following(before[-CONTEXT:], space + text, tokenizer) for text in texts))
    if answer.ids == answer.foil:
        raise Skip("its answer and its foil are the same tokens")
    return answer


def require_equal_lengths(answer: Answer) -> None:
    """A masked model predicts an answer's tokens all at once, which counts against the longer of two."""
    if answer.foil and len(answer.ids) != len(answer.foil):
        raise Skip(
            f"its answer has {counted_as(len(answer.ids), 'token')} and its foil {len(answer.foil)}, "
            "and a masked model favours the shorter; see --unequal-answers"
        )


def _given_ids(text: str, tokenizer: Tokenizer) -> list[int]:
    ids = list(map(int, text.split()))
    if max(ids) >= len(tokenizer.original):
        raise Skip(f"the tokenizer has no token {max(ids)}; see --answer-ids")
    return ids


def prompt(record: Record, text: str) -> str:
    """A text without the space at its end, if that goes with its answer."""
    return text.removesuffix(" ") if record.spaced else text


def closed_up(text: str, tokens: list[Token]) -> list[Token]:
    """Without a token for the space before a mask, which is the answer's own. Most tokenizers see to that."""
    masked = {at - 1 for at, token in enumerate(tokens) if token.special == "mask"}
    return [own for at, own in enumerate(tokens) if at not in masked or text[own.start : own.end].strip(" ")]


def _before_mask(fed: ModelText, tokens: list[Token], tokenizer: Tokenizer) -> tuple[str, str]:
    """The text of the mask's segment up to the mask, and the space between them, if there is one."""
    form = tokenizer.original.mask_token
    masks = [at for at, token in enumerate(tokens) if token.id == tokenizer.original.mask_token_id]
    if not masks or masks[-1] - masks[0] >= len(masks):
        raise Skip(f"the answer needs one {form} in the text to stand for it, and the model sees {len(masks)}")
    end = fed.text.index(form)
    text = fed.text[max(start for start, _ in fed.parts if start <= end) : end]
    return text.rstrip(" "), " " * text.endswith(" ")


def _following(before: str, text: str, tokenizer: Tokenizer) -> list[int]:
    """The tokens that a text adds to those before it. On its own it might get others, such as that of a first word."""
    old, new = ([t.id for t in tokenizer.split(each, (0, len(each)), markers=True)] for each in (before, before + text))
    if new[: len(old)] != old:
        raise Skip(f"the tokenizer joins {text!r} to the end of the text; move that end into the answer and the foil")
    if not (added := new[len(old) :]) or tokenizer.unknown_id in added:
        raise Skip(f"the tokenizer has no token for {text.strip()!r}, or for a part of it")
    return added
