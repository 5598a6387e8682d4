"""The settings of the corpus stage: how to read it, which sequences to take, and how to annotate them."""

import os
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator

from attnwh.ingest.corpus.template import Template
from attnwh.support import AttnwhError
from attnwh.support.settings import LARGEST, Group, Need, OnDevice, OptionalFile, Seeded, Settings, Several, option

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
    "image",
    "audio",
    "coco",
]

ENGLISH = "en"
BUILTIN = "builtin:"

# The conditions under which options apply.
FILES = Need("a corpus that is read from files", lambda settings: not (settings.in_memory or settings.is_builtin))
SYNTHETIC = Need(f"a built-in corpus, such as {BUILTIN}needles", lambda settings: settings.is_builtin)
TEXT_FILE = Need("a text file")
WORKBOOK = Need("an xlsx workbook")
GRID = Need("a CSV, TSV or xlsx file")
COLUMNS = Need("a corpus with columns or fields. See --input-format")
LAYOUT = Need("a corpus format that has such units")
BARE_TEXT = Need("text that is not split into words already")
SPLITTING = Need(BARE_TEXT.what + ", or --generate")
FILE_PATHS = Need("a corpus that names images or sound files")
SHAPES = Need("a corpus with regions of pictures")
TEXTGRIDS = Need("sound files with TextGrids")
ANSWERS = Need("--answer-column", lambda settings: settings.answer_column)
STANZA = Need("--annotator stanza, and " + BARE_TEXT.what)
LANGUAGE = Need(f"{STANZA.what}; or a corpus of translations keyed by language; or a multilingual encoder-decoder")


class Languages(Settings):
    """The languages of the corpus. They choose among its translations, Stanza's models and a tokenizer's markers."""

    lang: str | None = option(
        None,
        "The language of the text, or of a translation's source, such as de. Stanza and multilingual models use it. "
        "For Stanza and for speech, it is detected by default.",
        group=Group.WORDS,
    )
    target_lang: str | None = option(
        None, "The language of the target or second segment, if that differs from --lang.", group=Group.WORDS
    )


class UnitSettings(Settings):
    """What one sequence is. Format readers need this too, to say which of their records belong together."""

    unit: Literal["line", "paragraph", "sentence", "document"] | None = option(
        None,
        "What one sequence is. By default, it is a line of a text file, a row of a table or a sentence of a treebank.",
        needs=LAYOUT,
        group=Group.SEQUENCES,
    )
    window: int | None = option(
        None,
        "Cut each unit into pieces of this many words. In a treebank or an IOB2 file, whole documents are cut.",
        ge=1,
        group=Group.SEQUENCES,
    )

    @property
    def annotated_unit(self) -> str:
        """The unit for a format that is divided into sentences already."""
        return self.unit or ("document" if self.window else "sentence")


class ReadSettings(Languages, UnitSettings):
    corpus: Any = option(
        None,
        "The text, images or sound to read: a file, a folder, a glob, or - for standard input. May be repeated. "
        "The built-in corpora are builtin:repeats, builtin:needles and builtin:ioi. "
        "By default, the demo corpus is read.",
        recorded=False,
        paths=True,
    )
    text_column: str | None = option(
        None,
        "The field that holds the text or chat. By default, it is found if the choice is obvious.",
        needs=COLUMNS,
        per_corpus=True,
    )
    label_column: str | None = option(
        None, "The field or CoNLL-U comment that holds the label. By default, it is `label`.", per_corpus=True
    )
    input_format: InputFormat | None = option(
        None,
        "The format of the corpus. By default, it is detected from the file's name and content.",
        needs=FILES,
        per_corpus=True,
        group=Group.READING,
    )
    encoding: str | None = option(
        None,
        "The file's text encoding, such as cp1251, if it cannot be detected.",
        needs=TEXT_FILE,
        per_corpus=True,
        group=Group.READING,
    )
    sheet: str | None = option(
        None, "The sheet of an xlsx workbook to read.", needs=WORKBOOK, per_corpus=True, group=Group.READING
    )
    no_header: bool = option(
        False,
        "Read a table's first row as data. Its columns are then named 1, 2, 3 and so on.",
        needs=GRID,
        per_corpus=True,
        group=Group.READING,
    )
    pair_column: str | None = option(
        None,
        "The field that holds a second segment of text. By default, it is `text_pair`.",
        needs=COLUMNS,
        per_corpus=True,
        group=Group.READING,
    )
    target_column: str | None = option(
        None,
        "The field that holds an encoder-decoder's target, such as a translation.",
        needs=COLUMNS,
        per_corpus=True,
        group=Group.READING,
    )
    id_column: str | None = option(
        None, "The field that holds each input's id. By default, it is `id`.", per_corpus=True, group=Group.READING
    )
    doc_column: str | None = option(
        None,
        "The field that names each input's document. By default, it is `doc`. "
        "Give none to make each input a document of its own.",
        per_corpus=True,
        group=Group.READING,
    )
    template: str | None = option(
        None,
        r"Build each text from fields, as in '{passages.text}\nQuestion: {question}'. Each field becomes a span.",
        group=Group.READING,
    )
    as_chat: bool = option(
        False,
        "Turn each text into a user's chat message, and any --pair-column into the assistant's reply.",
        group=Group.READING,
    )
    length: int | None = option(
        None,
        "Roughly how many words each sequence of a built-in corpus has.",
        ge=2,
        le=100_000,
        needs=SYNTHETIC,
        per_corpus=True,
        group=Group.READING,
    )
    keep: Several[str] = option(
        (),
        "Keep each match of this regular expression as one word. May be repeated.",
        needs=SPLITTING,
        group=Group.WORDS,
    )
    image_column: str | None = option(
        None,
        "The field that holds each input's picture, or a list of them: a path from the corpus file's folder, or bytes. "
        "By default, it is found if the model reads images.",
        needs=COLUMNS,
        per_corpus=True,
        group=Group.MEDIA,
    )
    audio_column: str | None = option(
        None,
        "The field that holds each input's sound, in the same way.",
        needs=COLUMNS,
        per_corpus=True,
        group=Group.MEDIA,
    )
    media_dir: Annotated[OptionalFile, AfterValidator(lambda path: path and path.expanduser().absolute())] = option(
        None,
        "The folder that the paths of images or sound files start from, if it is not the corpus file's.",
        needs=FILE_PATHS,
        per_corpus=True,
        group=Group.MEDIA,
    )
    regions: Literal["box", "polygon"] = option(
        "box", "Which shape a span has if the corpus gives both, as COCO does.", needs=SHAPES, group=Group.MEDIA
    )
    tier: str | None = option(
        None,
        "The tier of each TextGrid that holds the words. By default, it is `words`, or the only one.",
        needs=TEXTGRIDS,
        per_corpus=True,
        group=Group.MEDIA,
    )

    def _check(self) -> None:
        if self.image_column and self.audio_column:
            raise AttnwhError("A run has images or sound, and not both. Leave out --image-column or --audio-column.")
        if self.template:
            Template(self.template)  # which refuses a malformed one
        if self.template and self.text_column:
            raise AttnwhError("--template and --text-column both say where the text comes from. Leave one out.")
        if self.pair_column and self.target_column:
            raise AttnwhError("--pair-column and --target-column both name the second segment. Leave one out.")

    @property
    def text_fields(self) -> list[str]:
        """The fields that hold the text, as far as the options name them."""
        if self.template:
            return Template(self.template).roots
        if not self.text_column:
            return []
        outermost = self.text_column.partition(".")[0]  # of a nested field, such as `passage.text`
        return list(dict.fromkeys([self.text_column, outermost]))

    @property
    def other_columns(self) -> list[str | None]:
        """The fields that options give another use, and that therefore cannot be the text."""
        return [self.label_column, self.id_column, self.doc_column]

    @property
    def is_builtin(self) -> bool:
        return any(path.startswith(BUILTIN) for path in self.paths)

    @property
    def paths(self) -> list[str]:
        """The files, folders and globs to read. A list of plain strings gives none, because it holds the texts."""
        if isinstance(self.corpus, str | os.PathLike):
            return [os.fspath(self.corpus)]
        several = isinstance(self.corpus, list | tuple) and all(isinstance(each, os.PathLike) for each in self.corpus)
        return list(map(os.fspath, self.corpus)) if several else []

    @property
    def in_memory(self) -> bool:
        return self.corpus is not None and not self.paths


class SelectSettings(UnitSettings, Seeded):
    limit: int | None = option(None, "Take only the first N sequences.", ge=1, le=LARGEST, per_corpus=True)
    sample: int | None = option(
        None,
        "Take N sequences at random. They keep their order in the corpus.",
        ge=1,
        per_corpus=True,
        group=Group.SEQUENCES,
    )
    pair: bool = option(
        False,
        "Join units 1 and 2, 3 and 4, and so on of each document, as the two segments of one sequence.",
        group=Group.SEQUENCES,
    )
    min_words: int | None = option(None, "Skip sequences with fewer words than this.", ge=1, group=Group.SEQUENCES)
    max_words: int | None = option(None, "Skip sequences with more words than this.", ge=1, group=Group.SEQUENCES)

    def _check(self) -> None:
        if self.min_words and self.max_words and self.min_words > self.max_words:
            raise AttnwhError("--min-words is above --max-words, so every sequence would be skipped. Swap them.")


class AnnotatorSettings(Languages, OnDevice, lang=LANGUAGE, target_lang=LANGUAGE):
    annotator: Literal["stanza", "none"] = option(
        "stanza",
        "How to annotate plain text. stanza finds words, parts of speech and syntax. "
        "none only splits the text into words, by Unicode's rules.",
        needs=BARE_TEXT,
        group=Group.WORDS,
    )
    stanza_dir: OptionalFile = option(
        None, "The folder that holds Stanza's models.", recorded=False, needs=STANZA, group=Group.WORDS
    )

    def with_languages(self, lang: str | None, target_lang: str | None) -> Self:
        """Return these settings with the given languages filled in where they have none."""
        return replace(self, lang=self.lang or lang, target_lang=self.target_lang or target_lang)

    @property
    def of_target(self) -> Self:
        """The settings for annotating a pair's target, whose language may differ from the source's."""
        return replace(self, lang=self.target_lang or self.lang)


class AnswerSettings(Settings):
    answer_column: str | None = option(
        None,
        "The field that holds the right answer: what a language model should say next, or at its mask. "
        "A list means any of its items. The answer is scored, and is not part of the stored sequence.",
        group=Group.ANSWERS,
    )
    foil_column: str | None = option(
        None,
        "The field that holds a wrong answer, or foil, to measure the right one against. It may be a list too.",
        group=Group.ANSWERS,
    )
    no_space: bool = option(False, "Put no space between the text and its answer.", needs=ANSWERS, group=Group.ANSWERS)
    answer_ids: bool = option(
        False, "Read the answers and foils as token ids instead of text.", needs=ANSWERS, group=Group.ANSWERS
    )

    def _check(self) -> None:
        if self.foil_column and not self.answer_column:
            raise AttnwhError("--foil-column needs a right answer to compare with. Give --answer-column too.")


class OutputSettings(Settings):
    """What --generate needs of the corpus."""

    generations: int | None = option(
        None,
        "Sample this many outputs for each input. They are that many sequences of one document, numbered by "
        "`meta.generation`.",
        ge=1,
        le=10_000,
        group=Group.GENERATION,
    )
    gold_column: str | None = option(
        None,
        "The field that holds the right output, or a list of acceptable ones. `predictions` then grades each output.",
        per_corpus=True,
        group=Group.GENERATION,
    )

    @property
    def copies(self) -> int:
        """How many sequences each input becomes."""
        return self.generations or 1


@dataclass(frozen=True)
class CorpusSettings:
    """The settings of each step that prepares a corpus."""

    read: ReadSettings
    select: SelectSettings
    annotate: AnnotatorSettings
    answers: AnswerSettings = field(default_factory=AnswerSettings)
    outputs: OutputSettings = field(default_factory=OutputSettings)
