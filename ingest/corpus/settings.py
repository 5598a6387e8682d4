"""The settings of the corpus stage: how to read it, which sequences to take, and how to annotate them."""

import os
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self

from attnwh.ingest.corpus.template import Template
from attnwh.support import AttnwhError
from attnwh.support.settings import LARGEST, Need, OnDevice, OptionalFile, Seeded, Settings, Several, option

InputFormat = Literal[
    "conllu",
    "text",
    "labelled",
    "wikiextractor",
    "csv",
    "tsv",
    "json",
    "jsonl",
    "parquet",
    "arrow",
    "xlsx",
    "pan",
    "squad",
    "hotpotqa",
    "babi",
    "iob2",
    "semeval",
    "trees",
    "parallel",
]

ENGLISH = "en"
BUILTIN = "builtin:"
FILES = Need("a corpus in files", lambda settings: not (settings.in_memory or settings.is_builtin))
SYNTHETIC = Need(f"a corpus such as {BUILTIN}needles", lambda settings: settings.is_builtin)
TEXT_FILE = Need("a text file")
WORKBOOK = Need("an xlsx workbook")
GRID = Need("CSV, TSV or xlsx")
COLUMNS = Need("a corpus with columns or fields. See --input-format")
LAYOUT = Need("a format that has such units")
BARE_TEXT = Need("text that does not come with its words")
SPLITTING = Need(BARE_TEXT.what + ", or --generate")
ANSWERS = Need("--answer-column", lambda settings: settings.answer_column)
STANZA = Need("--annotator stanza, and " + BARE_TEXT.what)
LANGUAGE = Need(f"{STANZA.what}; or translations by language; or a multilingual encoder-decoder")


class Languages(Settings):
    """What a reader picks translations by, Stanza its models, and a multilingual tokenizer its markers."""

    lang: str | None = option(
        None,
        "The language of the text or source, for a multilingual model or Stanza. For Stanza, the default is detected.",
    )
    target_lang: str | None = option(None, "That of the target, or second segment, if it is another.")


class UnitSettings(Settings):
    """What one sequence is. A reader needs this too, to say which of its records belong together."""

    unit: Literal["line", "paragraph", "sentence", "document"] | None = option(
        None, "What one sequence is. Without it: a line of text, a row, a CoNLL-U sentence.", needs=LAYOUT
    )
    window: int | None = option(None, "Cut each unit every N words; in a treebank or IOB2, each document.", ge=1)

    @property
    def annotated_unit(self) -> str:
        """The unit in a format that comes as sentences."""
        return self.unit or ("document" if self.window else "sentence")


class ReadSettings(Languages, UnitSettings):
    corpus: Any = option(
        None,
        "A file, a folder, a glob, or - for standard input. May be repeated. Or builtin:repeats, builtin:needles or "
        "builtin:ioi. Without it, the demo corpus.",
        recorded=False,
        paths=True,
    )
    input_format: InputFormat | None = option(None, "Without it, told from the name and content.", needs=FILES)
    encoding: str | None = option(None, "The text encoding, where it cannot be detected.", needs=TEXT_FILE)
    sheet: str | None = option(None, "Which sheet of a workbook to read.", needs=WORKBOOK)
    no_header: bool = option(False, "A table's first row is data. Its columns are then named 1, 2, 3.", needs=GRID)
    text_column: str | None = option(
        None, "The field with the text or chat. Found unaided where it is obvious.", needs=COLUMNS
    )
    pair_column: str | None = option(None, "A field with a second segment. Without it, `text_pair`.", needs=COLUMNS)
    target_column: str | None = option(None, "The field with an encoder-decoder's target.", needs=COLUMNS)
    template: str | None = option(
        None, r"Build the text from fields, each a span: '{passages.text}\nQuestion: {question}'."
    )
    as_chat: bool = option(False, "Send the text as the user's message, and any --pair-column as the answer.")
    label_column: str | None = option(None, "The field or CoNLL-U comment with the label. Without it, `label`.")
    id_column: str | None = option(None, "The field with the input's id. Without it, `id`.")
    doc_column: str | None = option(
        None, "The field that names the source document. Without it, `doc`. none makes each input its own."
    )
    keep: Several[str] = option((), "Keep each match of this pattern as one word. May be repeated.", needs=SPLITTING)
    length: int | None = option(
        None, "About how many words a built-in corpus's sequences have.", ge=2, le=100_000, needs=SYNTHETIC
    )

    def _check(self) -> None:
        if self.template and Template(self.template) and self.text_column:
            raise AttnwhError("--template builds the text, and --text-column names it. Leave one out.")
        if self.pair_column and self.target_column:
            raise AttnwhError("--pair-column and --target-column both name the second segment. Leave one out.")

    @property
    def text_fields(self) -> list[str]:
        """The fields that the options say the text is in."""
        if self.template:
            return Template(self.template).roots
        return list(dict.fromkeys([self.text_column, self.text_column.partition(".")[0]])) if self.text_column else []

    @property
    def is_builtin(self) -> bool:
        return any(path.startswith(BUILTIN) for path in self.paths)

    @property
    def paths(self) -> list[str]:
        """The files, folders and globs to read. A list of strings is not among them: it is the texts themselves."""
        if isinstance(self.corpus, str | os.PathLike):
            return [os.fspath(self.corpus)]
        several = isinstance(self.corpus, list | tuple) and all(isinstance(each, os.PathLike) for each in self.corpus)
        return list(map(os.fspath, self.corpus)) if several else []

    @property
    def in_memory(self) -> bool:
        return self.corpus is not None and not self.paths


class SelectSettings(UnitSettings, Seeded):
    pair: bool = option(False, "Join neighbouring units of a document as two segments.")
    min_words: int | float | None = option(None, "Leave out shorter sequences.", ge=1)
    max_words: int | float | None = option(None, "Leave out longer sequences.", ge=1)
    sample: int | None = option(None, "Take N sequences at random, kept in corpus order.", ge=1)
    limit: int | None = option(None, "Take only the first N sequences.", ge=1, le=LARGEST)

    def _check(self) -> None:
        if self.min_words and self.max_words and self.min_words > self.max_words:
            raise AttnwhError("--min-words is above --max-words, which leaves nothing. Swap them.")


class AnnotatorSettings(Languages, OnDevice, lang=LANGUAGE, target_lang=LANGUAGE):
    annotator: Literal["stanza", "none"] | None = option(
        "stanza", "For text without annotations. none only splits words, by Unicode's rules.", needs=BARE_TEXT
    )
    stanza_dir: OptionalFile = option(None, "The folder of Stanza's models.", recorded=False, needs=STANZA)

    def with_languages(self, lang: str | None, target_lang: str | None) -> Self:
        """These settings, with those languages where they have none."""
        return replace(self, lang=self.lang or lang, target_lang=self.target_lang or target_lang)

    @property
    def of_target(self) -> Self:
        return replace(self, lang=self.target_lang or self.lang)


class AnswerSettings(Settings):
    answer_column: str | None = option(
        None, "The field with what a language model should say next, or at its mask. It is scored, and not stored."
    )
    foil_column: str | None = option(None, "The field with a wrong answer, which the right one is measured against.")
    no_space: bool = option(False, "The answer follows the text as it is written, with no space.", needs=ANSWERS)
    answer_ids: bool = option(False, "The answers and foils are token ids, and not text.", needs=ANSWERS)

    def _check(self) -> None:
        if self.foil_column and not self.answer_column:
            raise AttnwhError("A foil is measured against an answer. Give --answer-column too.")


@dataclass(frozen=True)
class CorpusSettings:
    read: ReadSettings
    select: SelectSettings
    annotate: AnnotatorSettings
    answers: AnswerSettings = field(default_factory=AnswerSettings)
