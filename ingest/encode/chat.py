"""A conversation as the model's chat template writes it. What the template adds becomes special tokens."""

from bisect import bisect_right
from dataclasses import replace

from attnwh.ingest.corpus.records import ModelText, Range, Record, Skip
from attnwh.ingest.model.tokenizer import Token, Tokenizer
from attnwh.support import AttnwhError, first_line

PLACEHOLDER = "\ue000content\ue001"


def feed(record: Record, tokenizer: Tokenizer, *, prompt: bool) -> tuple[ModelText, list[Token]]:
    """A chat's text as the model sees it, and its tokens. With `prompt`, it ends by opening the assistant's turn."""
    if not tokenizer.original.chat_template:
        raise AttnwhError(f"{record.origin}: this is a chat, and the model has no chat template. Use a chat model.")
    contents = [record.text[start:end] for start, end in record.parts]
    text = _render(tokenizer, record.roles, contents, prompt)
    between = _render(tokenizer, record.roles, [PLACEHOLDER] * len(contents), prompt).split(PLACEHOLDER)
    parts, shifts = _locate(text, between, contents, record.parts)
    starts = [start for start, _ in record.parts]
    turns = [bisect_right(starts, word.start) - 1 for word in record.words or []]
    ranges = [(w.start + shifts[turn], w.end + shifts[turn]) for w, turn in zip(record.words or [], turns, strict=True)]
    spoken = [parts[turn] for turn in sorted(set(turns))]
    tokens = []
    for token in tokenizer.split(text, (0, len(text)), markers=True):
        marker = token.id in tokenizer.special_ids and token.id != tokenizer.unknown_id
        if any(start < max(token.end, token.start + 1) and token.start < end for start, end in spoken):
            within = any(start <= token.start and token.end <= end for start, end in spoken)
            if not marker or within:  # a marker that a message quotes stays text
                tokens += tokenizer.split(text, (token.start, token.end)) if marker else [token]
                continue
        tokens.append(tokenizer.special(token.id) if marker else replace(token, special="template"))
    return ModelText(text, ranges, parts), tokens


def _render(tokenizer: Tokenizer, roles: list[str], contents: list[str], prompt: bool) -> str:
    messages = [{"role": role, "content": content} for role, content in zip(roles, contents, strict=True)]
    try:
        return str(tokenizer.original.apply_chat_template(messages, tokenize=False, add_generation_prompt=prompt))
    except Exception as error:  # a template may raise anything, such as for roles out of turn
        raise Skip(f"the chat template refuses it: {first_line(error)}") from None


def _locate(text: str, between: list[str], contents: list[str], stored: list[Range]) -> tuple[list[Range], list[int]]:
    """Where each message stands in the rendered text, and how far it has moved. A template may trim it."""
    parts, shifts, at = [], [], len(between[0])
    for content, after, (start, _) in zip(contents, between[1:], stored, strict=False):
        written = next((c for c in (content, content.strip()) if text.startswith(c + after, at)), None)
        if written is None:
            break
        parts.append((at, at + len(written)))
        shifts.append(at - start - content.index(written))
        at += len(written) + len(after)
    if not len(parts) == len(contents) == len(between) - 1 or at != len(text):
        raise Skip("the chat template drops or rewrites a message, so its words cannot be aligned")
    return parts, shifts
