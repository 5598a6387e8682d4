"""Wraps the tokenizer that transformers loaded, and checks that it belongs to the model."""

from typing import Any

from attnwh.models.plain_tokenizer import PlainTokenizer
from attnwh.models.tokenizer import FastTokenizer, Tokenizer
from attnwh.support import AttnwhError


def wrapped(original: Any, *, lower_case: bool = False) -> Tokenizer:
    kind = FastTokenizer if getattr(original, "is_fast", False) else PlainTokenizer
    return kind(original, lower_case=lower_case)


def check(name: str, tokenizer: Tokenizer, model: Any) -> None:
    """Refuse a tokenizer that does not fit, such as the empty one that transformers creates when it finds none."""
    # Every ordinary token needs an embedding. A special one, such as [PAD], does not, since no text produces it.
    words = {form: id for form, id in tokenizer.vocabulary() if id not in tokenizer.special_ids}
    size = 1 + max(words.values(), default=0)
    embeddings = model.get_input_embeddings().weight.shape[0]
    if size > embeddings or size <= len(tokenizer.special_ids) + 1:
        raise AttnwhError(
            f"The tokenizer of {name} has {size} tokens, but the model has embeddings for {embeddings}. "
            "Save the model's own tokenizer into the folder with save_pretrained."
        )
    cased = _unusable_cased_words(tokenizer, words)
    if len(cased) > len(words) / 100:
        raise AttnwhError(
            f"The vocabulary of {name} is cased, with tokens such as {cased[-1]!r}, but its tokenizer lower-cases "
            'the text, which is its default. Set {"do_lower_case": false} in a '
            "tokenizer_config.json beside the vocabulary. If the model was trained on lower-cased text, "
            "lower-case the corpus too."
        )


def _unusable_cased_words(tokenizer: Tokenizer, words: dict[str, int]) -> list[str]:
    """The vocabulary's words that can never occur, because they have a capital and the tokenizer lower-cases text."""
    original = tokenizer.original
    upper, lower = original.tokenize("The A"), original.tokenize("the a")
    if not getattr(original, "do_lower_case", upper == lower and original.unk_token not in lower):
        return []
    added = original.get_added_vocab()
    texts = (tokenizer.decode([id]).strip() for form, id in words.items() if form != form.lower() and form not in added)
    return [text for text in texts if len(text) > 1 and text.isalpha() and text != text.lower()]
