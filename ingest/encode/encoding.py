"""From a record to the model's input."""

from bisect import bisect_right
from dataclasses import dataclass, replace

from attnwh.ingest.corpus.annotation import Annotator, split_only
from attnwh.ingest.corpus.records import ModelText, Record
from attnwh.ingest.encode import answers, generated
from attnwh.ingest.encode.align import Alignment, align, align_tokens
from attnwh.ingest.encode.feeds import feeds
from attnwh.ingest.encode.limits import fitted
from attnwh.ingest.encode.settings import EncodeSettings
from attnwh.ingest.encode.sources import chosen_sources
from attnwh.models import generate
from attnwh.models.answer_inputs import AnswerTokens
from attnwh.models.languages import Codes
from attnwh.models.model import Model
from attnwh.models.tokenizer import Token
from attnwh.support import Ints, Range, Row, Skip

UNMARKED = Codes()


@dataclass(frozen=True)
class Encoded:
    record: Record
    alignment: Alignment
    words: list[Row]
    truncated: bool
    context: list[Range | None]  # for each token of a pair's second segment, its characters in the record's text
    sources: Ints  # the positions whose rows are kept
    cuts_spans: bool  # whether a span attends if only some of its rows are among them
    cls: int  # the token that a question-answering model points at to give no answer
    answer: AnswerTokens


def encode(
    record: Record,
    model: Model,
    settings: EncodeSettings,
    annotator: Annotator = split_only,
    languages: Codes = UNMARKED,
) -> Encoded:
    """Tokenise a record and align it, or raise `Skip`. `annotator` is for the words that --generate adds."""
    if record.skip:
        raise Skip(record.skip)
    fed, whole = feeds(record, model, settings, languages)
    most, to_come = model.token_limit(settings.max_tokens, few_rows=settings.chooses_rows), settings.generate or 0
    answer = AnswerTokens()
    if record.answer:
        last = whole[-1]
        answer = answers.answer_tokens(
            record, fed, last.start, last.tokens, last.tokenizer, causal=model.network.causal
        )
        if not (model.network.causal or settings.unequal_answers):
            answers.require_equal_lengths(answer)
        if (size := len(last.tokens) + answer.added) > most:
            raise Skip(f"too long: {size} tokens with its answer, over {most}; see --max-tokens")
    *before, last = kept = [fitted(record, fed, own, most, to_come * (own is whole[-1]), settings) for own in whole]
    truncated = kept != whole or record.shortened
    if answer.ids and truncated:
        raise Skip("too long: a text with an answer is not truncated; see --max-tokens")
    source, tokens, end_id = before[0].tokens if before else [], last.tokens, last.end_id
    if to_come:
        ids = generate.greedy(model, [token.id for token in source], [token.id for token in tokens], to_come)
        end_id = ids.pop() if source and ids[-1] in generate.stops(model) else None
        record, fed, tokens = generated.continued(
            record, fed, tokens, ids, last.tokenizer, annotator, apart=bool(source)
        )
    aligned = source * (model.network.stack == "cross") + tokens
    alignment, words = (align_tokens if settings.level == "token" else align)(record, fed, aligned)
    if source:
        alignment = _in_two_stacks(alignment, words, source + tokens, len(source), end_id)
    sources = chosen_sources(record.spans, words, alignment, model.network.causal, settings)
    context, cls = _context(record, fed, tokens), next((n for n, t in enumerate(tokens) if t.special == "cls"), 0)
    return Encoded(record, alignment, words, truncated, context, sources, bool(settings.from_last), cls, answer)


def _in_two_stacks(own: Alignment, words: list[Row], tokens: list[Token], source: int, end_id: int | None) -> Alignment:
    """An alignment of the last of some tokens, as that of them all. Special tokens get their side's segment."""
    unaligned = [0] * (len(tokens) - len(own.token_ids))
    found = replace(
        own,
        token_ids=[token.id for token in tokens],
        type_ids=[0] * len(tokens),
        token=[number + len(unaligned) for number in own.token],
        source_tokens=source,
        end_id=end_id,
        token_starts=unaligned + (own.token_starts or []),
        token_ends=unaligned + (own.token_ends or []),
    )
    first_row = found.first_row
    for row in (row for row in words if row["special"]):
        row["segment"] = int(row["idx"] >= first_row)
    return found


def _context(record: Record, fed: ModelText, tokens: list[Token]) -> list[Range | None]:
    if len(fed.parts) != 2:
        return []
    ends, words = [end for _, end in fed.ranges], record.words or []

    def place(token: Token) -> Range:
        word = words[min(bisect_right(ends, token.start), len(words) - 1)]
        return (max(token.start, fed.parts[1][0]), token.end) if fed.text == record.text else (word.start, word.end)

    return [place(token) if not token.special and token.end > fed.parts[1][0] else None for token in tokens]
