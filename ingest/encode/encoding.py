"""Turning a record into the model's input, with the rows of `words` that describe it."""

from bisect import bisect_right
from dataclasses import dataclass, replace

from attnwh.ingest.corpus.records import ModelText, Record
from attnwh.ingest.encode.align import Alignment, align, align_tokens
from attnwh.ingest.encode.feeds import Feed, feeds
from attnwh.ingest.encode.limits import fit_to_limit
from attnwh.ingest.encode.outputs import answers
from attnwh.ingest.encode.sentences import with_sentence_spans
from attnwh.ingest.encode.settings import EncodeSettings
from attnwh.ingest.encode.sources import chosen_sources
from attnwh.models.answer_inputs import AnswerTokens
from attnwh.models.languages import Codes
from attnwh.models.model import Model
from attnwh.models.tokenizer import Token, Tokenizer
from attnwh.support import Ints, Range, Row, Skip

NO_LANGUAGES = Codes()


@dataclass(frozen=True)
class Encoded:
    record: Record
    alignment: Alignment
    words: list[Row]
    truncated: bool
    context: list[Range | None]  # for each token of a pair's second segment, its characters in the record's text
    sources: Ints  # the positions whose rows are kept
    cuts_spans: bool  # whether a span still attends when only some of its rows are kept
    cls: int  # the token that a question-answering model points at to give no answer
    answer: AnswerTokens
    output: str | None  # the answer that --generate wrote


@dataclass(frozen=True)
class Tokenised:
    """A record with the tokens that the model will read, before they are aligned with its words."""

    record: Record
    fed: ModelText
    tokenizer: Tokenizer  # of `tokens`
    tokens: list[Token]  # for an encoder-decoder, those of the decoder
    source: list[Token]  # those of an encoder-decoder's encoder, or else empty
    end_id: int | None
    truncated: bool
    answer: AnswerTokens
    output: str | None = None  # the answer that --generate wrote


def encode(record: Record, model: Model, settings: EncodeSettings, languages: Codes = NO_LANGUAGES) -> Encoded:
    """Tokenise a record and align it, or raise `Skip`. With --generate, generated.py works between those two steps."""
    return aligned(tokenise(record, model, settings, languages), model, settings)


def tokenise(record: Record, model: Model, settings: EncodeSettings, languages: Codes) -> Tokenised:
    if record.skip:
        raise Skip(record.skip)
    fed, whole = feeds(record, model, settings, languages)
    limit = model.token_limit(settings.max_tokens, few_rows=settings.chooses_rows)
    answer = _answer(record, fed, whole[-1], model, settings, limit)
    to_generate = settings.generate or 0
    kept = [fit_to_limit(record, fed, feed, limit, to_generate if feed is whole[-1] else 0, settings) for feed in whole]
    truncated = kept != whole or record.shortened
    if answer.right and truncated:
        raise Skip("too long: a text with an answer is not truncated; see --max-tokens")
    source, last = kept[0].tokens if len(kept) == 2 else [], kept[-1]
    return Tokenised(record, fed, last.tokenizer, last.tokens, source, last.end_id, truncated, answer)


def aligned(item: Tokenised, model: Model, settings: EncodeSettings) -> Encoded:
    record = with_sentence_spans(item.record, settings.sentence_spans)
    fed, source, tokens = item.fed, item.source, item.tokens
    to_align = source + tokens if model.network.stack == "cross" else tokens
    alignment, words = (align_tokens if settings.level == "token" else align)(record, fed, to_align)
    if source:
        alignment = _in_two_stacks(alignment, words, source + tokens, len(source), item.end_id)
    return Encoded(
        record=record,
        alignment=alignment,
        words=words,
        truncated=item.truncated,
        context=_context(record, fed, tokens),
        sources=chosen_sources(record.spans, words, alignment, model.network.causal, settings),
        cuts_spans=bool(settings.from_last),
        cls=next((number for number, token in enumerate(tokens) if token.special == "cls"), 0),
        answer=item.answer,
        output=item.output,
    )


def _answer(
    record: Record, fed: ModelText, feed: Feed, model: Model, settings: EncodeSettings, limit: int
) -> AnswerTokens:
    """Tokenise the record's answer and foil, if it has any. Raise `Skip` if they cannot be scored."""
    if not record.answer:
        return AnswerTokens()
    answer = answers.answer_tokens(record, fed, feed.start, feed.tokens, feed.tokenizer, causal=model.network.causal)
    if not (model.network.causal or settings.unequal_answers):
        answers.require_equal_lengths(answer)
    size = len(feed.tokens) + answer.added
    if size > limit:
        raise Skip(f"too long: {size} tokens with its answer, over {limit}; see --max-tokens")
    return answer


def _in_two_stacks(
    alignment: Alignment, words: list[Row], tokens: list[Token], source: int, end_id: int | None
) -> Alignment:
    """Extend an alignment to all of an encoder-decoder's `tokens`, of which the first `source` go to the encoder.

    In a decoder run, the alignment covers only the last of them. Special tokens get the segment of their side.
    """
    unaligned = [0] * (len(tokens) - len(alignment.token_ids))
    found = replace(
        alignment,
        token_ids=[token.id for token in tokens],
        type_ids=[0] * len(tokens),
        token=[number + len(unaligned) for number in alignment.token],
        source_tokens=source,
        end_id=end_id,
        token_starts=unaligned + (alignment.token_starts or []),
        token_ends=unaligned + (alignment.token_ends or []),
    )
    first_row = found.first_row
    for row in (row for row in words if row["special"]):
        row["segment"] = int(row["idx"] >= first_row)
    return found


def _context(record: Record, fed: ModelText, tokens: list[Token]) -> list[Range | None]:
    """For each token of a pair's second segment, give its characters in the record's text. Others get None."""
    if len(fed.parts) != 2:
        return []
    ends, words = [end for _, end in fed.ranges], record.words or []

    def place(token: Token) -> Range:
        word = words[min(bisect_right(ends, token.start), len(words) - 1)]
        return (max(token.start, fed.parts[1][0]), token.end) if fed.text == record.text else (word.start, word.end)

    return [place(token) if not token.special and token.end > fed.parts[1][0] else None for token in tokens]
