"""`--generate`: a causal model's greedy continuation, appended to its input."""

import inspect
import os
from dataclasses import replace
from typing import Any

import torch

from attnwh.ingest.corpus import annotation
from attnwh.ingest.corpus.records import GENERATED, ModelText, Record, Span
from attnwh.ingest.model.model import Model
from attnwh.ingest.model.tokenizer import Token

CONTEXT = 4  # tokens decoded before the continuation, because a decoder may drop a text's first space


def continued(
    record: Record, fed: ModelText, tokens: list[Token], model: Model, count: int, annotator: annotation.Annotator
) -> tuple[Record, ModelText, list[Token]]:
    """A record with the model's continuation as one more segment, in the tokens that were generated."""
    prompt = [token.id for token in tokens]
    text, more = _decoded(model, prompt[-CONTEXT:], _greedy(model, prompt, count), len(fed.text))
    (words,) = annotator([(text, annotation.kept(text, record.keep))])
    more = [replace(token, generated=True, special=token.special or (None if words else "space")) for token in more]
    start = len(before := record.text + ("\n\n" if record.roles else ""))
    annotation.extend(all_words := list(record.words or []), words, start)
    longer = replace(
        record,
        text=before + text,
        words=all_words,
        segments=[*record.parts, (start, start + len(text))],
        roles=record.roles and [*record.roles, "assistant"],
        spans=record.spans + ([Span(GENERATED, start, start + len(text))] if words else []),
    )
    end = len(fed.text)
    ranges = fed.ranges + [(end + word.start, end + word.end) for word in words]
    part = (end, end + len(text))
    return longer, ModelText(fed.text + text, ranges, [*fed.parts, part], [*fed.spoken, part]), tokens + more


def _greedy(model: Model, prompt: list[int], count: int) -> list[int]:
    """The next tokens by greedy search, with none of the penalties that a checkpoint's own settings may add."""
    network, ids = model.network, list[int]()
    accepted = inspect.signature(network.model.forward).parameters
    keywords: dict[str, Any] = {"use_cache": True} | ({"logits_to_keep": 1} if "logits_to_keep" in accepted else {})
    cache = "cache" if "cache" in accepted else "past_key_values"
    ends = network.model.generation_config.eos_token_id
    stops = {model.tokenizer.original.eos_token_id, *(ends if isinstance(ends, list) else [ends])}
    with torch.inference_mode():
        while len(ids) < count and not stops.intersection(ids[-1:]):
            latest = ids[-1:] if keywords.get(cache) is not None else prompt + ids  # some models keep no cache
            output = network.forward({"input_ids": torch.tensor([latest], device=network.device)}, **keywords)
            ids.append(int(output.logits[0, -1, : len(model.tokenizer.original)].argmax()))
            keywords[cache] = output.get("cache", output.get("past_key_values"))
    return ids


def _decoded(model: Model, context: list[int], ids: list[int], offset: int) -> tuple[str, list[Token]]:
    """Generated ids as text, and as tokens placed in it. Tokens that hold bytes of one character share it."""
    tokenizer = model.tokenizer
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
