"""An encoder-decoder's tokenizer, set for the source and for the target. A multilingual one marks their languages."""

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
    """The languages as a multilingual tokenizer calls them. For any other they are None."""

    source: str | None = None
    target: str | None = None


def codes_of(tokenizer: Tokenizer, lang: str | None, target_lang: str | None, *, decodes: bool) -> Codes:
    """A language that is not given is the one that the tokenizer was saved with."""
    if not hasattr(own := tokenizer.original, "src_lang"):
        return Codes()
    source = _code(own, lang, "--lang") if lang else own.src_lang
    return Codes(source, _code(own, target_lang or own.tgt_lang, "--target-lang") if decodes else None)


@lru_cache(maxsize=1)
def for_source(tokenizer: Tokenizer, code: str | None) -> Tokenizer:
    if code is None or code == tokenizer.original.src_lang:
        return tokenizer
    (own := copy.deepcopy(tokenizer.original)).src_lang = code
    return wrapped(own)


@lru_cache(maxsize=1)
def for_target(tokenizer: Tokenizer, code: str | None) -> Tokenizer:
    if not hasattr(tokenizer.original, "_switch_to_target_mode"):
        return tokenizer
    (own := copy.deepcopy(tokenizer.original)).tgt_lang = code
    own._switch_to_input_mode = own._switch_to_target_mode  # so that it stays there
    own._switch_to_target_mode()
    return wrapped(own)


def _code(original: Any, given: str | None, flag: str) -> str:
    """The tokenizer's own code for a language. `fr` finds `fr_XX` and `fra_Latn`."""
    codes = sorted(match[1] or match[2] for match in map(CODE.fullmatch, original.get_vocab()) if match)
    codes = codes or sorted(getattr(original, "lang_code_to_id", []))
    if len(found := matching(given, codes) if given else []) != 1:
        problem = f"{given} is not one of its codes" if given else "it has not been told the target's"
        raise AttnwhError(
            f"This model marks each text's language, and {problem}.{did_you_mean(given or '', codes)} "
            f"Give {flag} a code such as {', '.join((found or codes)[:4])}."
        )
    return found[0]
