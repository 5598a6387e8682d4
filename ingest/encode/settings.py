"""The settings of the encoding stage: what the model is given, and how much of it at a time."""

import datetime
from typing import Annotated, Literal

from pydantic import BeforeValidator

from attnwh.models.settings import MOST_TOKENS, GenerationSettings
from attnwh.support import AttnwhError
from attnwh.support.settings import Group, Need, Settings, Several, option

POSITIONS_PER_TOKEN = 4  # the limit on a sequence's positions is this many times the limit on its tokens
CAUSAL = Need("a causal model that is not an encoder-decoder")
CROSS = Need("--stack cross")
DATED = Need("chats, and a chat template that prints the date")
MASKED_FOILS = Need("a masked language model and --foil-column")


def _as_date(given: object) -> str | None:
    try:
        return None if given is None else datetime.datetime.fromisoformat(str(given)).date().isoformat()
    except ValueError:
        raise AttnwhError(f"--date {given} is not a date. Write it as 2026-01-31.") from None


class BatchSettings(Settings):
    batch_tokens: int | None = option(
        None,
        "How many tokens the model reads in one batch, padding included. "
        "By default, 1,024 on a CPU and 8,192 on a GPU, and eight times that while it generates.",
        ge=1,
        recorded=False,
        group=Group.HARDWARE,
    )


class InputSizes(BatchSettings):
    max_tokens: int | None = option(
        None,
        "The most tokens that one input may have. By default, it is the model's limit, but at most 4,096 "
        "if every row of attention is kept.",
        ge=2,
        le=MOST_TOKENS,
        group=Group.INPUT,
    )


class EncodeSettings(GenerationSettings, InputSizes):
    too_long: Literal["skip", "truncate"] = option(
        "skip", "What to do with an input that has too many tokens, or a sound that is too long.", group=Group.INPUT
    )
    feed: Literal["text", "words"] = option(
        "text", "Give the model the text as it was written, or its words with a space between each.", group=Group.INPUT
    )
    prefix: str | None = option(
        None,
        "Put this before each text, such as `summarize:` for T5. Its tokens count as special tokens.",
        group=Group.INPUT,
    )
    no_bos: bool = option(
        False,
        "Do not put a start token (BOS) before a causal model's plain text.",
        needs=CAUSAL,
        group=Group.INPUT,
    )
    markers: bool = option(
        False,
        "Where the text spells out one of the model's special tokens, such as [MASK], read it as that token.",
        group=Group.INPUT,
    )
    date: Annotated[str | None, BeforeValidator(_as_date)] = option(
        None,
        "The date for a chat template to print, such as 2026-01-31. By default, the day of the run's first ingest.",
        needs=DATED,
        group=Group.INPUT,
    )
    unequal_answers: bool = option(
        False,
        "With a masked model, keep the inputs whose answer and foil have different numbers of tokens.",
        needs=MASKED_FOILS,
        group=Group.ANSWERS,
    )
    level: Literal["word", "token"] = option(
        "word", "Store attention between words, or between the model's tokens without pooling.", group=Group.STORAGE
    )
    rows: Literal["read", "written"] | None = option(
        None,
        "Whether a row of cross-attention belongs to the token that the decoder reads there, or to the one that it "
        "writes next. By default, it is written for speech and read for text.",
        needs=CROSS,
        group=Group.INPUT,
    )
    sentence_spans: Several[str] = option(
        (),
        "Make each sentence within the spans of this name a span named `sentence`. May be repeated.",
        group=Group.WORDS,
    )
    from_span: Several[str] = option(
        (), "Keep only the attention paid by the spans with this name. May be repeated.", group=Group.STORAGE
    )
    from_last: int | None = option(
        None,
        "Keep only the attention paid by the last N positions of each sequence.",
        ge=1,
        le=MOST_TOKENS,
        group=Group.STORAGE,
    )

    @property
    def chooses_rows(self) -> bool:
        """Whether only some rows of each attention matrix are kept."""
        return bool(self.from_span or self.from_last)

    @property
    def sources(self) -> str:
        """Which rows are kept, in the words of the column `runs.sources`."""
        kept = [f"span {name}" for name in sorted(set(self.from_span))]
        if self.from_last:
            kept.append(f"last {self.from_last}")
        return ", ".join(kept) or "all"
