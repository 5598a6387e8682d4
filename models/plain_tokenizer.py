"""Tokenizers that give no character offsets, such as ESM's and Marian's.

Their tokens are located by matching each token's spelling against the text.
"""

import re
from collections.abc import Iterator
from difflib import SequenceMatcher
from itertools import accumulate, pairwise
from typing import Any

from attnwh.models.tokenizer import Token, Tokenizer
from attnwh.support import Range, Skip

MARKS = re.compile("^(▁|##|Ġ)|(@@|</w>)$")  # the marks of where a word starts or continues
# If tokens are spelt differently from the text, a diff locates them. This is the longest word that it is tried on.
LONGEST_RESPELT = 2000


class PlainTokenizer(Tokenizer):
    def settings(self) -> Any:
        arguments = self.original.init_kwargs.items()
        plain = {key: value for key, value in arguments if isinstance(value, bool | int) or key.endswith("_lang")}
        return [*super().settings(), {key: value for key, value in plain.items() if "local" not in key}]

    def decode(self, ids: list[int]) -> str:
        return str(self.original.decode([id for id in ids if id not in self.special_ids]))

    def _encode(self, text: str, part: Range, markers: bool) -> list[Token]:
        runs = re.compile(r"\s*(\S+|\s\Z)").finditer(text, *part)
        tokens = [token for run in runs for token in self._word_tokens(run[0], run[1], run.start(1))]
        if [token.form for token in tokens] != self._forms(text[part[0] : part[1]]):
            raise Skip("the tokenizer gives no offsets, and its tokens cannot be found in the text")
        return tokens

    def _forms(self, text: str) -> list[str]:
        return list(self.original.tokenize(text.lower() if self.lower_case else text))

    def _word_tokens(self, spaced: str, word: str, start: int) -> Iterator[Token]:
        """Yield the tokens of a `word` that begins at `start`. `spaced` is the word with the white space before it."""
        forms = self._forms(spaced)
        spellings = [MARKS.sub("", form) for form in forms]
        places = _offsets_in_word("".join(spellings), word)
        bounds = pairwise(places[at] + start for at in accumulate(map(len, spellings), initial=0))
        for form, id, (first, last) in zip(forms, self.original.convert_tokens_to_ids(forms), bounds, strict=True):
            yield Token(id, form, min(first, start + len(word) - 1), last)

    def _letter(self, character: str) -> list[tuple[int, str]]:
        return [(self.original.convert_tokens_to_ids(character), character)]

    def _sample(self, segments: int) -> Iterator[tuple[int, int, int | None]]:
        sample = self.original(*["a"] * segments, return_special_tokens_mask=True, return_token_type_ids=True)
        each, seen = len(self.original.tokenize("a")), 0
        rows = zip(sample["input_ids"], sample["token_type_ids"], sample["special_tokens_mask"], strict=True)
        for id, type_id, special in rows:
            yield id, type_id, None if special else seen // each
            seen += not special


def _offsets_in_word(spelt: str, word: str) -> list[int]:
    """Map each offset in the tokens' joined spelling, the end included, to an offset in the word."""
    if len(spelt) == len(word) and spelt.casefold() == word.casefold():
        return list(range(len(word) + 1))
    if len(word) > LONGEST_RESPELT:
        raise Skip("the tokenizer gives no offsets, and its tokens cannot be found in the text")
    offsets: list[int] = []
    for _, start, end, word_start, word_end in SequenceMatcher(None, spelt, word, autojunk=False).get_opcodes():
        offsets += [word_start + at * (word_end - word_start) // (end - start) for at in range(end - start)]
    return [*offsets, len(word)]
