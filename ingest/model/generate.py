"""`--generate`: a causal model's greedy continuation or a decoder's greedy target, appended to the input."""

import inspect
import os
from dataclasses import replace
from functools import partial
from typing import Any

import torch

from attnwh.ingest.corpus import annotation
from attnwh.ingest.corpus.records import AS_SPACED, FIRST, GENERATED, SECOND, ModelText, Record, Span
from attnwh.ingest.model.model import Model
from attnwh.ingest.model.network.decoder import source_inputs
from attnwh.ingest.model.tokenizer import Token, Tokenizer

CONTEXT = 4  # tokens decoded before the continuation, because a decoder may drop a text's first space


def continued(
    record: Record,
    fed: ModelText,
    tokens: list[Token],
    ids: list[int],
    tokenizer: Tokenizer,
    annotator: annotation.Annotator,
    *,
    apart: bool,
) -> tuple[Record, ModelText, list[Token]]:
    """A record with the generated `ids` as one more segment, in those very tokens. A target stands `apart`."""
    fed = replace(fed, text=fed.text + " " * apart)
    text, more = _decoded(tokenizer, [token.id for token in tokens[-CONTEXT:]], ids, len(fed.text))
    (words,) = annotator([(text, annotation.kept(text, [own for own in record.keep if own != AS_SPACED]))])
    more = [replace(token, generated=True, special=token.special or (None if words else "space")) for token in more]
    start = len(before := record.text + ("\n\n" if record.roles else " " * apart))
    annotation.extend(all_words := list(record.words or []), words, start)
    longer = replace(
        record,
        text=before + text,
        words=all_words,
        segments=[*record.parts, (start, start + len(text))],
        roles=record.roles and [*record.roles, "assistant"],
        spans=record.spans + ([Span(GENERATED, start, start + len(text))] if words else []),
    )
    if apart and not any(span.name in (FIRST, SECOND) for span in record.spans):
        longer.spans += longer.segment_spans[: 1 + bool(words)]
    end = len(fed.text)
    ranges = fed.ranges + [(end + word.start, end + word.end) for word in words]
    part = (end, end + len(text))
    return longer, ModelText(fed.text + text, ranges, [*fed.parts, part], [*fed.spoken, part]), tokens + more


def stops(model: Model) -> set[int]:
    """The tokens that end a text."""
    ends = model.network.model.generation_config.eos_token_id
    return {model.tokenizer.original.eos_token_id, *(ends if isinstance(ends, list) else [ends])}


def greedy(model: Model, source: list[int], prompt: list[int], count: int) -> list[int]:
    """The next tokens by greedy search, with none of the penalties that a checkpoint's own settings may add."""
    network, ids = model.network, list[int]()
    accepted = inspect.signature(network.model.forward).parameters
    keywords: dict[str, Any] = {"use_cache": True} | ({"logits_to_keep": 1} if "logits_to_keep" in accepted else {})
    cache = "cache" if "cache" in accepted else "past_key_values"
    ends, known = stops(model), getattr(network.config, "decoder_vocab_size", None) or len(model.tokenizer.original)
    batch = partial(torch.tensor, device=network.device)
    with torch.inference_mode():
        given = network.ready({"input_ids": batch([prompt])} | (source_inputs(batch([source])) if source else {}))
        while len(ids) < count and not ends.intersection(ids[-1:]):
            latest = ids[-1:] if keywords.get(cache) is not None else prompt + ids  # some models keep no cache
            output = network.forward({**given, "input_ids": batch([latest])}, **keywords)
            ids.append(int(output.logits[0, -1, :known].argmax()))
            keywords[cache] = output.get("cache", output.get("past_key_values"))
    return ids


def _decoded(tokenizer: Tokenizer, context: list[int], ids: list[int], offset: int) -> tuple[str, list[Token]]:
    """Generated ids as text, and as tokens placed in it. Tokens that hold bytes of one character share it."""
    skipped = len(tokenizer.decode(context))
    prefixes = [tokenizer.decode(context + ids[:n])[skipped:] for n in range(len(ids) + 1)]
    text = prefixes[-1]
    settled = [len(os.path.commonprefix([prefix, text])) for prefix in prefixes]  # noqa: RUF071
    tokens = []
    for n, id in enumerate(ids):
        end = min(len(text), settled[n + 1] + (len(prefixes[n + 1]) > settled[n + 1]))
        start = offset + min(settled[n], max(end - 1, 0))
        plain = Token(id, tokenizer.original.convert_ids_to_tokens(id), start, offset + end)
        tokens.append(tokenizer.special(id, closing=True) if id in tokenizer.special_ids else plain)
    return text, tokens
