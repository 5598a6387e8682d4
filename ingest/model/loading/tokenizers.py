"""Checking that the tokenizer which transformers came up with is the model's own."""

from typing import Any

from attnwh.ingest.model.plain_tokenizer import PlainTokenizer
from attnwh.ingest.model.tokenizer import FastTokenizer, Tokenizer
from attnwh.support import AttnwhError, note


def wrapped(original: Any) -> Tokenizer:
    return FastTokenizer(original) if getattr(original, "is_fast", False) else PlainTokenizer(original)


def checked(name: str, original: Any, model: Any) -> Tokenizer:
    """Refuse a tokenizer that does not fit, such as the empty one that transformers makes up if it finds none."""
    tokenizer = wrapped(original)
    # A word's token must have an embedding. An added one, such as [PAD], need not: the text never gives it.
    words = {form: id for form, id in tokenizer.vocabulary() if id not in tokenizer.special_ids}
    size, rows = 1 + max(words.values(), default=0), model.get_input_embeddings().weight.shape[0]
    if size > rows or size <= len(tokenizer.special_ids) + 1:
        raise AttnwhError(
            f"The tokenizer of {name} has {size} tokens and the model {rows}. "
            "Save the model's own tokenizer into the folder with save_pretrained."
        )
    cased = [form for form in words if form.isalpha() and form != form.lower()]
    if len(cased) > len(words) / 100 and getattr(original, "do_lower_case", False):
        note(
            f"Warning: the vocabulary of {name} is cased, with tokens such as {cased[-1]!r}, but its tokenizer "
            "lower-cases the text, as it does when nothing says otherwise. If the model is cased, put a "
            'tokenizer_config.json with {"do_lower_case": false} beside its vocabulary.'
        )
    return tokenizer
