"""Splitting text into a model's tokens, each with the characters that it stands for."""

import copy
import json
import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any

from tokenizers import normalizers

from attnwh.support import Range, Row

ROLES = ("cls", "sep", "bos", "eos")  # a token with several roles is named by the first


@dataclass(slots=True)
class Token:
    id: int
    form: str
    start: int = 0
    end: int = 0
    type_id: int = 0
    special: str | None = None
    generated: bool = False
    place: Row | None = None  # for a token of a picture or a sound, its columns of `words`
    joins_previous: bool = False  # whether it belongs to the same position as the special token before it


@dataclass(frozen=True)
class Frame:
    """The special tokens that a model expects around its segments, such as [CLS] and [SEP].

    `gaps` has the tokens before, between and after the segments, so there is one more gap than there are segments.
    `type_ids` has each segment's token type.
    """

    gaps: list[list[Token]]
    type_ids: list[int]

    def __len__(self) -> int:
        return sum(map(len, self.gaps))

    def without_types(self) -> "Frame":
        return Frame([[replace(token, type_id=0) for token in gap] for gap in self.gaps], [0] * len(self.type_ids))

    def around(self, segments: list[list[Token]]) -> list[Token]:
        """Return the model's whole input: these segments with the special tokens around them."""
        tokens = list(self.gaps[0])
        for segment, type_id, gap in zip(segments, self.type_ids, self.gaps[1:], strict=True):
            tokens += [replace(token, type_id=type_id) for token in segment] if type_id else segment
            tokens += gap
        return tokens


class Tokenizer(ABC):
    """A wrapper that keeps a transformers tokenizer from padding, truncating, or finding special tokens in text.

    With `lower_case`, text is lower-cased first, as some sentence-transformers checkpoints require.
    """

    def __init__(self, original: Any, *, lower_case: bool = False) -> None:
        self.original, self.lower_case = original, lower_case
        self.frame = cache(self._find_frame)
        # Where one token is both unknown and the end of a text, as in GPT-2, nothing is ever unknown.
        self.unknown_id = (
            original.unk_token_id if original.unk_token not in (original.bos_token, original.eos_token) else None
        )
        self.special_ids: set[int] = set(original.all_special_ids)

    @cached_property
    def marker_pattern(self) -> re.Pattern[str]:
        """A regular expression that finds the special tokens in a text."""
        forms = filter(None, self.original.convert_ids_to_tokens(sorted(self.special_ids)))
        return re.compile("|".join(re.escape(form) for form in forms if form.strip()) or "(?!)")

    def split(self, text: str, part: Range, *, markers: bool = False) -> list[Token]:
        """Tokenise the range `part` of a text. Unless `markers` is set, text such as [SEP] is spelt out as text."""
        tokens = []
        for token in self._encode(text, part, markers):
            tokens += self._spell(token) if not markers and self._is_marker(token, text) else [token]
        return tokens

    def _is_marker(self, token: Token, text: str) -> bool:
        """Say whether text came out as a special token. SentencePiece finds `</s>` in text whatever it is told."""
        if token.id == self.unknown_id:
            return token.form == str(self.original.unk_token) == text[token.start : token.end]
        return token.id in self.special_ids

    def _spell(self, token: Token) -> list[Token]:
        """Replace a special token with the ordinary tokens of its characters."""
        places = range(token.start, token.end)
        exact = len(places) == len(token.form)
        return [
            Token(id, form, *((places[n], places[n] + 1) if exact else (token.start, token.end)))
            for n, character in enumerate(token.form)
            for id, form in self._letter(character)
        ]

    def _find_frame(self, segments: int) -> Frame:
        """Find the special tokens by tokenising a sample with this many segments."""
        gaps: list[list[Token]] = [[] for _ in range(segments + 1)]
        type_ids, gap = [0] * segments, 0
        for id, type_id, segment in self._sample(segments):
            if segment is None:
                gaps[gap].append(self.special(id, type_id, closing=gap > 0))
            else:
                type_ids[segment], gap = type_id, segment + 1
        return Frame(gaps, type_ids)

    def special(self, id: int, type_id: int = 0, *, closing: bool = False) -> Token:
        """Make the special token with this id. Where one id is both bos and eos, `closing` says that it is eos here."""
        form = self.original.convert_ids_to_tokens(id)
        roles = [role for role in ROLES if getattr(self.original, f"{role}_token_id") == id]
        if closing and roles == ["bos", "eos"]:
            roles = ["eos"]
        return Token(id, form, type_id=type_id, special=roles[0] if roles else re.sub(r"\W", "", form).lower())

    @property
    def gives_types(self) -> bool:
        """Whether a plain call of the tokenizer tells the model which segment each token is in."""
        return "token_type_ids" in self.original.model_input_names

    @cached_property
    def adds_first_space(self) -> bool:
        """Whether a text's first word gets the same tokens as a word after a space, as it does not in GPT-2."""
        ids = [token.id for token in self.split("a", (0, 1))]
        return self.decode(ids + ids) != "aa"

    def vocabulary(self) -> list[tuple[str, int]]:
        return sorted(self.original.get_vocab().items())

    def settings(self) -> Any:
        """Return everything besides the vocabulary that decides a text's tokens."""
        return [self.original.special_tokens_map, sorted(self.special_ids), self.original.chat_template]

    @abstractmethod
    def decode(self, ids: list[int]) -> str:
        """Return the text of these tokens, without the special ones."""

    @abstractmethod
    def _encode(self, text: str, part: Range, markers: bool) -> list[Token]: ...

    @abstractmethod
    def _letter(self, character: str) -> list[tuple[int, str]]:
        """Return the ids and forms of the tokens of one character."""

    @abstractmethod
    def _sample(self, segments: int) -> Iterator[tuple[int, int, int | None]]:
        """Tokenise a sample, and yield each token's id, its type id, and its segment or None if it is special."""


class FastTokenizer(Tokenizer):
    """A tokenizer that the tokenizers library runs, and that so gives each token's characters."""

    def __init__(self, original: Any, *, lower_case: bool = False) -> None:
        super().__init__(original, lower_case=lower_case)
        self._backend = copy.deepcopy(original.backend_tokenizer)
        self._backend.no_padding()
        self._backend.no_truncation()
        self.special_ids |= {id for id, token in self._backend.get_added_tokens_decoder().items() if token.special}
        # SentencePiece shifts every offset when it deletes a text's first character, so we do the deleting.
        normalizer = self._backend.normalizer
        controls = [c for c in map(chr, range(0xA0)) if not c.isprintable()] if normalizer else []
        self._deleted = {c for c in controls if normalizer.normalize_str(f"a{c}b") == normalizer.normalize_str("ab")}
        self._lowering = copy.deepcopy(self._backend) if lower_case else None
        if self._lowering:
            steps = [normalizers.Lowercase()] if normalizer is None else [normalizers.Lowercase(), normalizer]
            self._lowering.normalizer = normalizers.Sequence(steps)

    def settings(self) -> Any:
        return [*super().settings(), json.loads(self._backend.to_str())]

    def decode(self, ids: list[int]) -> str:
        return str(self._backend.decode([id for id in ids if id not in self.special_ids]))

    def _encode(self, text: str, part: Range, markers: bool) -> list[Token]:
        backend = self._lowering or self._backend
        backend.encode_special_tokens = not markers
        places: Sequence[int] = range(*part)
        seen = text[part[0] : part[1]]
        if any(control in seen for control in self._deleted):
            places = [place for place in places if text[place] not in self._deleted]
            seen = "".join(text[place] for place in places)
        encoding = backend.encode(seen, add_special_tokens=False)
        tokens = []
        for id, form, (start, end) in zip(encoding.ids, encoding.tokens, encoding.offsets, strict=True):
            start = places[start] if start < len(places) else part[1]
            tokens.append(Token(id, form, start, max(start, places[end - 1] + 1 if end else start)))
        return tokens

    def _letter(self, character: str) -> list[tuple[int, str]]:
        return [(piece.id, piece.value) for piece in self._backend.model.tokenize(character)]

    def _sample(self, segments: int) -> Iterator[tuple[int, int, int | None]]:
        sample = self._backend.encode(*["a"] * segments)
        return zip(sample.ids, sample.type_ids, sample.sequence_ids, strict=True)
