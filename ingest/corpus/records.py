"""What a reader gives: text with whatever is known about it, the same for every model."""

import json
from dataclasses import dataclass, field, replace
from itertools import accumulate
from typing import Any

from attnwh.support import Range

Text = tuple[str, list[Range]]  # to annotate, with the ranges that must stay one word each. An empty one ends a word

# The names of a question's spans.
QUESTION, ANSWER, PREDICTED_ANSWER = "question", "answer", "predicted answer"
FACT, OTHER_SENTENCE = "supporting fact", "other sentence"
GENERATED = "generated"  # and that of what --generate adds
FIRST, SECOND = "first", "second"  # and those of a pair's segments
AS_SPACED = r"(?:\S+)"  # in `Record.keep`, for a text that comes split into words
UNHASHED = ("origin", "cut_from", "label_name", "doc_number", "template_fields")  # fields that are not of `corpus_hash`


@dataclass(slots=True)
class Word:
    """A word at `text[start:end]`. The words of a contraction that they don't spell all have its range."""

    form: str
    start: int
    end: int
    sentence: int = 0
    lemma: str | None = None
    upos: str | None = None
    xpos: str | None = None
    feats: str | None = None
    deprel: str | None = None
    parent: int | None = None  # the parent's number in the sequence, from 1; 0 for a root
    misc: str | None = None

    def moved(self, by: int, sentences: int, parent: int | None) -> "Word":
        """This word in another text, where it stands `by` characters and some `sentences` further on."""
        start, end = self.start + by, self.end + by
        return replace(self, start=start, end=end, sentence=self.sentence + sentences, parent=parent)


@dataclass(slots=True)
class Span:
    name: str
    start: int
    end: int
    label: str | None = None

    def row(self, seq: int) -> dict[str, Any]:
        return {"seq": seq, "name": self.name, "label": self.label, "char_start": self.start, "char_end": self.end}


@dataclass(slots=True)
class Record:
    """One input sequence."""

    text: str
    origin: str  # file and line, for messages only
    words: list[Word] | None = None  # None until annotated
    segments: list[Range] = field(default_factory=list)  # the parts of a pair or chat; empty for one text
    source_id: str | None = None
    doc: str | None = None
    label: str | None = None
    meta: dict[str, Any] = field(default_factory=dict)
    skip: str | None = None  # why it is left out
    keep: list[str] = field(default_factory=list)  # patterns whose matches are one word each
    roles: list[str] = field(default_factory=list)  # of a chat, who speaks each segment
    spans: list[Span] = field(default_factory=list)
    cut_from: str | None = None  # the origin of the longer text that it is a piece of
    continues: bool = False  # it is part of the same unit as the record before
    label_name: str | None = None  # what the corpus calls a label that is a number
    doc_number: int | None = None  # its document's place among those chosen, from 1
    shortened: bool = False  # whether the end of its text is gone, which no model would have reached
    answer: str | None = None  # what a language model should say
    foil: str | None = None  # and what it should not
    spaced: bool = False  # whether a space comes before those, unless the text ends with whitespace
    answers_are_ids: bool = False  # whether those are token ids, with spaces between them
    template_fields: list[str] = field(default_factory=list)  # the names of the spans at whose edges a word ends
    chat: str | None = None  # the template's arguments as JSON, for a chat that is more than its roles and segments

    @property
    def parts(self) -> list[Range]:
        return self.segments or [(0, len(self.text))]

    @property
    def is_pair(self) -> bool:
        return len(self.segments) == 2 and not self.roles

    @property
    def segment_spans(self) -> list[Span]:
        """A pair's segments as spans. Any other record has none."""
        return [Span(FIRST, *self.segments[0]), Span(SECOND, *self.segments[1])] if self.is_pair else []

    @property
    def is_question(self) -> bool:
        """Whether it is a question with its context."""
        return self.is_pair and any(span.name == QUESTION for span in self.spans)

    @property
    def unanswerable(self) -> bool:
        return self.is_question and self.meta.get("answers") == []

    def dump(self) -> str:
        """The record as one line of JSON, without what is UNHASHED."""
        fields = {name: getattr(self, name) for name in self.__slots__ if name not in UNHASHED}
        # Defaults are left out, so that a field added later leaves the digest of a corpus as it was.
        kept = {name: value for name, value in fields.items() if value not in (None, [], {}, False)}
        return json.dumps(kept, default=_fields, sort_keys=True)

    @classmethod
    def load(cls, line: str, **unhashed: Any) -> "Record":
        fields = json.loads(line)
        fields["words"] = [Word(**word) for word in fields.get("words", [])] or None
        fields["segments"] = [tuple(segment) for segment in fields.get("segments", [])]
        fields["spans"] = [Span(**span) for span in fields.get("spans", [])]
        return cls(**fields, **unhashed)


@dataclass(frozen=True)
class ModelText:
    """The text that the model sees, with the places in it of a record's words and segments."""

    text: str
    ranges: list[Range]  # in a chat, not always in order, and empty for a word that the model does not see
    parts: list[Range]
    stretches: list[Range] | None = None  # those with words, where markers or a template lie between
    before_answer: str | None = None  # where a chat template opens the answer's turn, the white space that it adds

    @property
    def spoken(self) -> list[Range]:
        return self.parts if self.stretches is None else self.stretches


def _fields(item: Word | Span) -> dict[str, Any]:
    return {name: value for name in item.__slots__ if (value := getattr(item, name)) is not None}


def joined(origin: str, parts: list[str], between: str) -> Record:
    """A record whose segments are these texts."""
    starts = accumulate((len(part) + len(between) for part in parts), initial=0)
    segments = [(start, start + len(part)) for start, part in zip(starts, parts, strict=False)]
    return Record(between.join(parts), origin, segments=segments if len(parts) > 1 else [])


def place(words: list[Word], token: str, start: int) -> None:
    """Set the ranges of the words of a token that stands at `start`."""
    spelt = "".join(word.form for word in words) == token
    for word in words:
        word.start, word.end = start, start + len(word.form if spelt else token)
        start = word.end if spelt else start
