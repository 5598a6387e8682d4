"""Turning a record's answer and foil into the tokens that they would be in their place in the text."""

from attnwh.ingest.corpus.records import ModelText, Record
from attnwh.models.answer_inputs import AnswerTokens
from attnwh.models.tokenizer import Token, Tokenizer
from attnwh.support import Skip, counted_as

CONTEXT = 200  # how many characters before an answer are tokenised with it


def answer_tokens(
    record: Record, fed: ModelText, start: int, tokens: list[Token], tokenizer: Tokenizer, *, causal: bool
) -> AnswerTokens:
    """Tokenise the answer and the foil in the context of the text from `start` on, or raise `Skip`."""
    texts = list(filter(None, [record.answer, record.foil]))
    before, space = _before_answer(record, fed, start) if causal else _before_mask(fed, tokens, tokenizer)
    if record.answers_are_ids:
        answer = AnswerTokens(*(_parse_ids(text, tokenizer) for text in texts))
    else:
        answer = AnswerTokens(*(_tokens_after(before[-CONTEXT:], space + text, tokenizer) for text in texts))
    if answer.ids == answer.foil:
        raise Skip("its answer and its foil are the same tokens")
    return answer


def require_equal_lengths(answer: AnswerTokens) -> None:
    """A masked model predicts all of an answer's tokens at once, which puts the longer of two at a disadvantage."""
    if answer.foil and len(answer.ids) != len(answer.foil):
        raise Skip(
            f"its answer has {counted_as(len(answer.ids), 'token')} and its foil {len(answer.foil)}, "
            "and a masked model favours the shorter; see --unequal-answers"
        )


def prompt(record: Record, text: str) -> str:
    """Return a text without its final space, if that space will be tokenised with the answer."""
    return text.removesuffix(" ") if record.spaced else text


def drop_space_before_mask(text: str, tokens: list[Token]) -> list[Token]:
    """Drop a token that is only the space before a mask, which belongs to the answer. Most tokenizers make none."""
    before_mask = {at - 1 for at, token in enumerate(tokens) if token.special == "mask"}
    return [
        token for at, token in enumerate(tokens) if at not in before_mask or text[token.start : token.end].strip(" ")
    ]


def _parse_ids(text: str, tokenizer: Tokenizer) -> list[int]:
    ids = list(map(int, text.split()))
    if max(ids) >= len(tokenizer.original):
        raise Skip(f"the tokenizer has no token {max(ids)}; see --answer-ids")
    return ids


def _before_answer(record: Record, fed: ModelText, start: int) -> tuple[str, str]:
    """For a causal model, return the text that the answer follows, and the white space between them."""
    text = fed.text[start:]
    before = prompt(record, text)
    if not record.spaced:
        return before, ""
    if fed.before_answer is not None:
        return before, text[len(before) :] + fed.before_answer
    needs_space = before != text or bool(before[-1:].strip())
    return before, " " if needs_space else ""


def _before_mask(fed: ModelText, tokens: list[Token], tokenizer: Tokenizer) -> tuple[str, str]:
    """For a masked model, return the text of the mask's segment up to the mask, and any space between them."""
    form = tokenizer.original.mask_token
    masks = [at for at, token in enumerate(tokens) if token.id == tokenizer.original.mask_token_id]
    if not masks or masks[-1] - masks[0] >= len(masks):
        raise Skip(f"the answer needs one {form} in the text to stand for it, and the model sees {len(masks)}")
    end = fed.text.index(form)
    segment_start = max(start for start, _ in fed.parts if start <= end)
    text = fed.text[segment_start:end]
    return text.rstrip(" "), " " if text.endswith(" ") else ""


def _tokens_after(before: str, text: str, tokenizer: Tokenizer) -> list[int]:
    """Return the tokens that `text` adds after `before`. Tokenised alone, it might get those of a text's first word."""

    def ids(whole: str) -> list[int]:
        return [token.id for token in tokenizer.split(whole, (0, len(whole)), markers=True)]

    old, new = ids(before), ids(before + text)
    if new[: len(old)] != old:
        raise Skip(f"the tokenizer joins {text!r} to the end of the text; move that end into the answer and the foil")
    added = new[len(old) :]
    if not added or tokenizer.unknown_id in added:
        raise Skip(f"the tokenizer has no token for {text.strip()!r}, or for a part of it")
    return added
