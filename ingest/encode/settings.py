"""The settings of the encoding stage: what the model is given, and how much of it at a time."""

import datetime
from typing import Annotated, Literal

from pydantic import BeforeValidator

from attnwh.models.settings import MOST_TOKENS
from attnwh.support import AttnwhError
from attnwh.support.settings import Need, Settings, Several, option

POSITIONS_PER_TOKEN = 4  # how far the limit on positions lies above that on tokens
CAUSAL = Need("a causal model with one stack")
DATED = Need("chats, and a chat template that prints the date")
MASKED_FOILS = Need("a masked language model and --foil-column")


def _as_date(given: object) -> str | None:
    try:
        return None if given is None else datetime.datetime.fromisoformat(str(given)).date().isoformat()
    except ValueError:
        raise AttnwhError(f"--date {given} is not a date. Write it as 2026-01-31.") from None


class BatchSettings(Settings):
    batch_tokens: int | None = option(
        None, "Tokens per batch, padding included: 1,024 on a CPU, 8,192 on a GPU.", ge=1, recorded=False
    )


class InputSizes(BatchSettings):
    max_tokens: int | None = option(
        None,
        "The longest input. Without it, the model's limit, and up to 4,096 if every row is kept.",
        ge=2,
        le=MOST_TOKENS,
    )


class EncodeSettings(InputSizes):
    feed: Literal["text", "words"] = option("text", "Give the model the text as written, or word by word.")
    level: Literal["word", "token"] = option("word", "token stores attention between tokens, without pooling.")
    too_long: Literal["skip", "truncate"] = option("skip", "What to do with a sequence over the limit.")
    no_bos: bool = option(False, "Start a causal model's plain text without a BOS token.", needs=CAUSAL)
    date: Annotated[str | None, BeforeValidator(_as_date)] = option(
        None,
        "The date that a chat template prints, as 2026-01-31. Without it, the day of the first ingest.",
        needs=DATED,
    )
    unequal_answers: bool = option(
        False, "Keep a masked model's rows whose answer and foil differ in their number of tokens.", needs=MASKED_FOILS
    )
    markers: bool = option(False, "Read the model's special tokens in the text, such as [MASK], as those tokens.")
    prefix: str | None = option(None, "Put this before each text, as T5's `summarize:`. Its tokens are special.")
    generate: int | None = option(
        None, "Append up to N tokens of a causal model's greedy continuation, or of a decoder's target.", ge=1
    )
    from_span: Several[str] = option((), "Keep only the rows of the spans of this name. May be repeated.")
    from_last: int | None = option(None, "Keep only the rows of the last N positions.", ge=1, le=MOST_TOKENS)

    @property
    def chooses_rows(self) -> bool:
        return bool(self.from_span or self.from_last)

    @property
    def sources(self) -> str:
        """Which rows are kept, as `runs.sources` says it."""
        spans = [f"span {name}" for name in sorted(set(self.from_span))]
        return ", ".join(spans + [f"last {self.from_last}"] * bool(self.from_last)) or "all"
