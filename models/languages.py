"""Setting an encoder-decoder's tokenizer up for the source and for the target.

A multilingual tokenizer marks each text with a token for its language.
"""

import copy
import re
from functools import lru_cache
from typing import Any, NamedTuple

from attnwh.models.loading.tokenizers import wrapped
from attnwh.models.tokenizer import Tokenizer
from attnwh.support import AttnwhError, did_you_mean
from attnwh.support.languages import matching

CODE = re.compile(r"__([a-z]{2,3})__|([a-z]{2,3}_[A-Z][A-Za-z]{1,3})")  # as M2M100 writes one, or mBART and NLLB


class Codes(NamedTuple):
    """A multilingual tokenizer's codes for the two languages. With any other tokenizer they are None."""

    source: str | None = None
    target: str | None = None


def codes_of(tokenizer: Tokenizer, lang: str | None, target_lang: str | None, *, decodes: bool) -> Codes:
    """Find the codes for the given languages. A language that is not given is the one saved with the tokenizer."""
    original = tokenizer.original
    if not hasattr(original, "src_lang"):
        return Codes()
    source = _code(original, lang, "--lang") if lang else original.src_lang
    target = _code(original, target_lang or original.tgt_lang, "--target-lang") if decodes else None
    return Codes(source, target)


@lru_cache(maxsize=1)
def for_source(tokenizer: Tokenizer, code: str | None) -> Tokenizer:
    if code is None or code == tokenizer.original.src_lang:
        return tokenizer
    copied = copy.deepcopy(tokenizer.original)
    copied.src_lang = code
    return wrapped(copied)


@lru_cache(maxsize=1)
def for_target(tokenizer: Tokenizer, code: str | None) -> Tokenizer:
    if hasattr(tokenizer.original, "set_prefix_tokens"):  # a speech model's, which also says what to write
        copied = copy.deepcopy(tokenizer.original)
        copied.set_prefix_tokens(code, copied.task or (code and "transcribe"), predict_timestamps=False)
        return wrapped(copied)
    if not hasattr(tokenizer.original, "_switch_to_target_mode"):
        return tokenizer
    copied = copy.deepcopy(tokenizer.original)
    copied.tgt_lang = code
    copied._switch_to_input_mode = copied._switch_to_target_mode  # Otherwise each call would switch it back.
    copied._switch_to_target_mode()
    return wrapped(copied)


def _code(original: Any, given: str | None, flag: str) -> str:
    """Return the tokenizer's code for a language. For example, `fr` finds `fr_XX` or `fra_Latn`."""
    codes = sorted(match[1] or match[2] for match in map(CODE.fullmatch, original.get_vocab()) if match)
    codes = codes or sorted(getattr(original, "lang_code_to_id", []))
    found = matching(given, codes) if given else []
    if len(found) != 1:
        problem = f"{given} is not one of its codes" if given else "no target language was given"
        raise AttnwhError(
            f"This model marks each text's language, and {problem}.{did_you_mean(given or '', codes)} "
            f"Give {flag} a code such as {', '.join((found or codes)[:4])}."
        )
    return found[0]
