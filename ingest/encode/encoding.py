"""Turning a record into the model's input, with the rows of `words` that describe it."""

from bisect import bisect_right
from dataclasses import dataclass, replace

from attnwh.ingest.corpus.records import ModelText, Record
from attnwh.ingest.encode import media
from attnwh.ingest.encode.align import Alignment, align, align_tokens
from attnwh.ingest.encode.feeds import Feed, feeds, speech_feed
from attnwh.ingest.encode.limits import fit_to_limit
from attnwh.ingest.encode.outputs import answers
from attnwh.ingest.encode.sentences import with_sentence_spans
from attnwh.ingest.encode.settings import EncodeSettings
from attnwh.ingest.encode.sources import chosen_sources
from attnwh.models.answer_inputs import AnswerTokens
from attnwh.models.languages import Codes
from attnwh.models.media.reader import EncoderReader
from attnwh.models.media.vision_language import VisionLanguageReader
from attnwh.models.model import USUAL_TOKENS, Model
from attnwh.models.network.network import Network
from attnwh.models.tokenizer import Token, Tokenizer
from attnwh.support import Ints, Range, Row, Skip

NO_LANGUAGES = Codes()
UNKNOWN_NEXT = Token(0, "[NEXT]", special="next")  # what a decoder writes after a target that does not end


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
    regions: list[Row]  # the rows of `spans` for its pictures or its sound, without their seq
    rows_write: bool  # whether a decoder's row belongs to the token that it writes, and not to the one that it reads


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
    limit, reader = model.token_limit(settings.max_tokens, few_rows=settings.chooses_rows), model.network.media
    if isinstance(reader, EncoderReader) and not model.network.decodes:
        tokens, is_cut = media.encoder_tokens(record, reader, limit, settings)
        unread = ModelText(record.text, [(0, 0)] * len(record.words or []), record.parts)
        return Tokenised(record, unread, model.tokenizer, tokens, [], None, is_cut, AnswerTokens())
    frames, is_cut = list[Token](), False
    if isinstance(reader, EncoderReader):
        frames, is_cut = media.encoder_tokens(record, reader, USUAL_TOKENS, settings)
        end = media.end_of_heard_words(record, frames) if is_cut else len(record.text)
        fed, target = speech_feed(record, model, settings, languages, end)
        whole = [target]
    else:
        fed, whole = feeds(record, model, settings, languages)
    answer = _answer(record, fed, whole[-1], model, settings, limit)
    to_generate = settings.generate or 0
    kept = [fit_to_limit(record, fed, feed, limit, to_generate if feed is whole[-1] else 0, settings) for feed in whole]
    truncated = kept != whole or record.shortened or is_cut
    if answer.right and truncated:
        raise Skip("too long: a text with an answer is not truncated; see --max-tokens")
    source, last = kept[0].tokens if len(kept) == 2 else frames, kept[-1]
    tokens = media.with_places(record, last.tokens, reader) if isinstance(reader, VisionLanguageReader) else last.tokens
    return Tokenised(record, fed, last.tokenizer, tokens, source, last.end_id, truncated, answer)


def aligned(item: Tokenised, model: Model, settings: EncodeSettings) -> Encoded:
    record = with_sentence_spans(item.record, settings.sentence_spans)
    fed, source, tokens = item.fed, item.source, item.tokens
    network, to_align = model.network, tokens
    rows_write = network.stack == "cross" and settings.rows == "written"
    if network.stack == "cross":
        to_align = source + (_written(item) if rows_write else tokens)
    alignment, words = (align_tokens if settings.level == "token" else align)(record, fed, to_align)
    if source:
        alignment = _in_two_stacks(alignment, words, source + tokens, len(source), item.end_id)
    if network.media:
        alignment = _with_files(alignment, record, network)
    regions = media.region_rows(record, words)
    return Encoded(
        record=record,
        alignment=alignment,
        words=words,
        truncated=item.truncated,
        context=_context(record, fed, tokens),
        sources=chosen_sources(record.spans, regions, words, alignment, network.causal and not rows_write, settings),
        cuts_spans=bool(settings.from_last),
        cls=next((number for number, token in enumerate(tokens) if token.special == "cls"), 0),
        answer=item.answer,
        output=item.output,
        regions=regions,
        rows_write=rows_write,
    )


def _written(item: Tokenised) -> list[Token]:
    """Return the token that a decoder writes after each one that it reads."""
    last = UNKNOWN_NEXT if item.end_id is None else item.tokenizer.special(item.end_id, closing=True)
    return [*item.tokens[1:], replace(last, generated=item.output is not None)]


def _with_files(alignment: Alignment, record: Record, network: Network) -> Alignment:
    alignment = replace(alignment, files=[replace(file, preview=None) for file in record.files])
    if network.patches_see_ahead and isinstance(network.media, VisionLanguageReader):
        return replace(alignment, last_seen_tokens=network.media.last_seen(alignment.token_ids))
    return alignment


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
    is_speech = tokens[0].place is not None  # the sound is then the first segment, and all of the text the second
    for row in words:
        if is_speech:
            row["segment"] = int(row["modality"] == "text")
        elif row["special"]:
            row["segment"] = int(row["idx"] >= first_row)
    return found


def _context(record: Record, fed: ModelText, tokens: list[Token]) -> list[Range | None]:
    """For each token of a pair's second segment, give its characters in the record's text. Others get None."""
    if len(fed.parts) != 2 or record.files:
        return []
    ends, words = [end for _, end in fed.ranges], record.words or []

    def place(token: Token) -> Range:
        word = words[min(bisect_right(ends, token.start), len(words) - 1)]
        return (max(token.start, fed.parts[1][0]), token.end) if fed.text == record.text else (word.start, word.end)

    return [place(token) if not token.special and token.end > fed.parts[1][0] else None for token in tokens]
