"""Tokenizers that give no character offsets, as ESM's and Marian's. Their tokens are found in the text by spelling."""

import re
from collections.abc import Iterator
from difflib import SequenceMatcher
from itertools import accumulate, pairwise
from typing import Any

from attnwh.models.tokenizer import Token, Tokenizer
from attnwh.support import Range, Skip

MARKS = re.compile("^(▁|##|Ġ)|(@@|</w>)$")  # of where a word starts or goes on
LONGEST_RESPELT = 2000  # characters without a space, in which tokens that are not spelt as the text are looked for


class PlainTokenizer(Tokenizer):
    def settings(self) -> Any:
        own = self.original.init_kwargs.items()
        plain = {key: value for key, value in own if isinstance(value, bool | int) or key.endswith("_lang")}
        return [*super().settings(), {key: value for key, value in plain.items() if "local" not in key}]

    def decode(self, ids: list[int]) -> str:
        return str(self.original.decode([id for id in ids if id not in self.special_ids]))

    def _encode(self, text: str, part: Range, markers: bool) -> list[Token]:
        runs = re.compile(r"\s*(\S+|\s\Z)").finditer(text, *part)
        tokens = [token for run in runs for token in self._placed(run[0], run[1], run.start(1))]
        if [token.form for token in tokens] != self._forms(text[part[0] : part[1]]):
            raise Skip("the tokenizer gives no offsets, and its tokens cannot be found in the text")
        return tokens

    def _forms(self, text: str) -> list[str]:
        return list(self.original.tokenize(text.lower() if self.lower_case else text))

    def _placed(self, spaced: str, word: str, start: int) -> Iterator[Token]:
        """The tokens of a run of characters, which is `spaced` with the white space before it."""
        forms = self._forms(spaced)
        spellings = [MARKS.sub("", form) for form in forms]
        places = _places("".join(spellings), word)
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


def _places(spelt: str, word: str) -> list[int]:
    """For each place in the tokens' spelling, the end included, the place in the word."""
    if len(spelt) == len(word) and spelt.casefold() == word.casefold():
        return list(range(len(word) + 1))
    if len(word) > LONGEST_RESPELT:
        raise Skip("the tokenizer gives no offsets, and its tokens cannot be found in the text")
    edits = SequenceMatcher(None, spelt, word, autojunk=False).get_opcodes()
    return [*(c + (at - a) * (d - c) // (b - a) for _, a, b, c, d in edits for at in range(a, b)), len(word)]
