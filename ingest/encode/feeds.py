"""A record as what the model is fed: one run of tokens or, for an encoder-decoder, the source and the target."""

from dataclasses import dataclass, replace
from itertools import takewhile

from attnwh.ingest.corpus.records import ModelText, Record
from attnwh.ingest.encode import answers, chat, markers
from attnwh.ingest.encode.settings import EncodeSettings
from attnwh.models.languages import Codes, for_source, for_target
from attnwh.models.model import Model
from attnwh.models.network.decoder import Decoder
from attnwh.models.tokenizer import Frame, Token, Tokenizer
from attnwh.support import AttnwhError, Range, Skip


@dataclass(frozen=True)
class Feed:
    """What one stack reads."""

    tokenizer: Tokenizer
    frame: Frame
    segments: list[list[Token]]
    start: int = 0  # of its text, in that of the whole record
    end_id: int | None = None  # the token that ends a target, which a decoder predicts and does not read

    @property
    def tokens(self) -> list[Token]:
        return self.frame.around(self.segments)


def feeds(record: Record, model: Model, settings: EncodeSettings, languages: Codes) -> tuple[ModelText, list[Feed]]:
    """The text that the model sees, and each stack's tokens."""
    of_source = for_source(model.tokenizer, languages.source)
    if record.roles:
        return _of_chat(record, model, settings)
    fed = _as_fed(record, settings.feed)
    answered = bool(record.answer) and model.network.causal  # nothing comes between the text and its answer
    end = len(answers.prompt(record, fed.text)) if answered else len(fed.text)
    marked = settings.markers or (bool(record.answer) and not answered)
    if isinstance(model.network, Decoder):
        tokenizers = of_source, for_target(model.tokenizer, languages.target)
        fed, found = _of_two_stacks(record, fed, tokenizers, model.network, settings, end)
    else:
        frame = replace(model, tokenizer=of_source).frame(len(fed.parts), bos=not settings.no_bos)
        frame = Frame([frame.gaps[0], []], frame.type_ids[:1]) if answered else frame
        parts = fed.parts if len(frame.type_ids) == len(fed.parts) and not answered else [(0, end)]
        fed, feed = _split(record, fed, parts, Feed(of_source, frame, []), marked)
        found = [feed]
    return fed, [_prefixed(settings.prefix, fed.text, found[0]), *found[1:]] if settings.prefix else found


def _of_chat(record: Record, model: Model, settings: EncodeSettings) -> tuple[ModelText, list[Feed]]:
    if settings.feed == "words" or settings.prefix:
        raise AttnwhError("A chat goes through its template as written. Leave out --feed words and --prefix.")
    fed = chat.written(
        record, model.tokenizer.original, prompt=bool(settings.generate or record.answer), date=settings.date
    )
    fed = replace(fed, parts=[(0, len(answers.prompt(record, fed.text)))])
    fed, (tokens,) = markers.split(fed, fed.parts, model.tokenizer, quoted=settings.markers)
    return fed, [Feed(model.tokenizer, Frame([[], []], [0]), [tokens])]


def _of_two_stacks(
    record: Record,
    fed: ModelText,
    tokenizers: tuple[Tokenizer, Tokenizer],
    decoder: Decoder,
    settings: EncodeSettings,
    end: int,
) -> tuple[ModelText, list[Feed]]:
    """The decoder reads the target as it does in training: after its start token, and without the last one."""
    of_source, of_target = tokenizers
    opening, closing = of_target.frame(1).gaps
    start = replace(
        of_target.special(decoder.start_token_for([token.id for token in opening + closing])), special="bos"
    )
    whole = not (record.answer or settings.generate)
    frame = Frame([[start, *opening], closing[:-1] if whole else []], [0])
    target = Feed(of_target, frame, [[]], len(fed.text), closing[-1].id if closing and whole else None)
    fed, source = _split(record, fed, fed.parts[:1], Feed(of_source, of_source.frame(1), []), settings.markers)
    if len(fed.parts) == 2:
        stretches, part = fed.stretches, (fed.parts[1][0], min(end, fed.parts[1][1]))
        fed, target = _split(record, fed, [part], replace(target, start=part[0]), settings.markers)
        fed = replace(fed, stretches=stretches and stretches + fed.spoken)
    elif whole:
        raise Skip("it has no target")
    return fed, [source, target]


def _split(record: Record, fed: ModelText, parts: list[Range], feed: Feed, marked: bool) -> tuple[ModelText, Feed]:
    """Give a feed the tokens of its parts. If the text is `marked`, the special tokens in it are those tokens."""
    tokenizer, frame = feed.tokenizer, feed.frame
    if not marked:
        return fed, replace(feed, segments=[tokenizer.split(fed.text, part) for part in parts])
    find = tokenizer.marker_pattern.findall
    if fed.text != record.text and (lost := set(find(record.text)) - set(find(fed.text))):
        raise AttnwhError(
            f"{record.origin}: --feed words cuts {min(lost)} apart. Leave it out, or give --keep for that."
        )
    fed, segments = markers.split(replace(fed, stretches=parts), parts, tokenizer, quoted=True)
    if record.answer:
        segments = [answers.drop_space_before_mask(fed.text, tokens) for tokens in segments]
    if segments[0] and segments[0][0].special and not (feed.start or tokenizer.frame(1).gaps[0]):  # it needs no BOS
        frame = replace(frame, gaps=[[], *frame.gaps[1:]])
    return fed, replace(feed, frame=frame, segments=markers.undoubled(frame, segments))


def _prefixed(prefix: str, text: str, feed: Feed) -> Feed:
    """The feed with a prefix and a space before its text, whose first word may then have other tokens."""
    lead, (first, *rest) = prefix + " " * (not prefix[-1].isspace()), feed.segments
    size, plain = len(lead.rstrip(" ")), list(takewhile(lambda token: not token.special, first))
    joint = lead + text[: plain[-1].end if plain else 0]
    following = [
        replace(token, start=max(token.start - len(lead), 0), end=max(token.end - len(lead), 0))
        for token in feed.tokenizer.split(joint, (0, len(joint)))
        if token.start >= size and plain
    ]
    own = [Token(t.id, t.form, special="prefix") for t in feed.tokenizer.split(lead, (0, size), markers=True)]
    frame = replace(feed.frame, gaps=[feed.frame.gaps[0] + own, *feed.frame.gaps[1:]])
    return replace(feed, frame=frame, segments=[following + first[len(plain) :], *rest])


def _as_fed(record: Record, feed: str) -> ModelText:
    words = record.words or []
    if feed == "text":
        return ModelText(record.text, [(word.start, word.end) for word in words], record.parts)
    ranges, at = [], 0
    for word in words:
        ranges.append((at, at + len(word.form)))
        at += len(word.form) + 1
    inside = [[r for r, w in zip(ranges, words, strict=True) if start <= w.start < end] for start, end in record.parts]
    return ModelText(" ".join(word.form for word in words), ranges, [(part[0][0], part[-1][1]) for part in inside])
