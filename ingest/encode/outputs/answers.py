"""Turning a record's answer and foil into the tokens that they would be in their place in the text."""

from more_itertools import always_iterable, flatten

from attnwh.ingest.corpus.records import ModelText, Record
from attnwh.models.answer_inputs import AnswerTokens
from attnwh.models.tokenizer import Token, Tokenizer
from attnwh.support import Skip, counted_as

CONTEXT = 200  # how many characters before an answer are tokenised with it


def answer_tokens(
    record: Record, fed: ModelText, start: int, tokens: list[Token], tokenizer: Tokenizer, *, causal: bool
) -> AnswerTokens:
    """Tokenise the answer and the foil in the context of the text from `start` on, or raise `Skip`."""
    sides = [list(always_iterable(side)) for side in (record.answer, record.foil)]
    before, space = _before_answer(record, fed, start) if causal else _before_mask(fed, tokens, tokenizer)
    if record.answers_are_ids:
        ids = {text: _parse_ids(text, tokenizer) for text in flatten(sides)}
    else:
        ids = _tokenise_options(before[-CONTEXT:], space, sides, tokenizer)
    right, wrong = (_distinct({text: ids[text] for text in side}, causal=causal) for side in sides)
    if right.keys() & wrong.keys():
        raise Skip("its answer and its foil are the same tokens")
    return AnswerTokens(list(right), list(wrong), [*right.values(), *wrong.values()])


def _distinct(options: dict[str, list[int]], *, causal: bool) -> dict[tuple[int, ...], str]:
    """Return a text for each sequence of tokens, so that no probability is counted twice in their sum.

    In a causal model the probability of `New` includes that of `New York`, so the longer option is not scored.
    """
    texts: dict[tuple[int, ...], str] = {}
    for text, ids in options.items():
        texts.setdefault(tuple(ids), text)
    if not causal:
        return texts
    return {ids: text for ids, text in texts.items() if not any(ids[:end] in texts for end in range(1, len(ids)))}


def require_equal_lengths(answer: AnswerTokens) -> None:
    """A masked model predicts all of an answer's tokens at once, which puts the longer of two at a disadvantage."""
    length = len(answer.right[0])
    for role, options in {"another answer": answer.right, "its foil": answer.wrong}.items():
        for ids in options:
            if len(ids) != length:
                raise Skip(
                    f"its answer has {counted_as(length, 'token')} and {role} {len(ids)}, "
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


def _tokenise_options(before: str, space: str, sides: list[list[str]], tokenizer: Tokenizer) -> dict[str, list[int]]:
    """Return the tokens that each text adds after `before`. Tokenised alone, it might get those of a first word.

    In a long list, such as all two-digit years after "17", the tokenizer will join a few options to the text. The model
    can no longer write those in their usual tokens, so they get the tokens that they have at the start of a line.
    That is only done for a minority. If it were done for a whole side, the margin would compare unlike things.
    """
    texts = list(flatten(sides))
    added = tokens_after(before, [space + text for text in texts], tokenizer)
    found = dict(zip(texts, added, strict=True))
    joined = [text for text, ids in found.items() if ids is None]
    takes_a_whole_side = any(side and all(found[text] is None for text in side) for side in sides)
    if joined and 2 * len(joined) < len(found) and not takes_a_whole_side:
        found |= zip(joined, tokens_after("\n", [space + text for text in joined], tokenizer), strict=True)
    return {text: _checked(space + text, ids, tokenizer) for text, ids in found.items()}


def tokens_after(before: str, texts: list[str], tokenizer: Tokenizer) -> list[list[int] | None]:
    """Return the tokens that each text adds after `before`, or None if it changes the tokens of `before`."""

    def ids(whole: str) -> list[int]:
        return [token.id for token in tokenizer.split(whole, (0, len(whole)), markers=True)]

    old = ids(before)
    wholes = (ids(before + text) for text in texts)
    return [new[len(old) :] if new[: len(old)] == old else None for new in wholes]


def _checked(text: str, ids: list[int] | None, tokenizer: Tokenizer) -> list[int]:
    if ids is None:
        raise Skip(f"the tokenizer joins {text!r} to the end of the text; move that end into the answer and the foil")
    if not ids or tokenizer.unknown_id in ids:
        raise Skip(f"the tokenizer has no token for {text.strip()!r}, or for a part of it")
    return ids
