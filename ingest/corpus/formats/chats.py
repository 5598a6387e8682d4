"""Conversations as data sets hold them: OpenAI's messages, ShareGPT's turns, and Alpaca's instructions."""

import json
import re
from typing import Any

from attnwh.ingest.corpus import Record, Span
from attnwh.ingest.corpus.formats.values import take, unpacked
from attnwh.ingest.corpus.messages import CALL, REASONING, RESULT, Message, texts_of
from attnwh.ingest.corpus.records import joined
from attnwh.support import AttnwhError

NAMES = ("messages", "conversations", "conversation")  # of the fields that are taken for the chat unasked
ROLES = {"human": "user", "gpt": "assistant", "chatgpt": "assistant", "observation": "tool"}  # ShareGPT's
ANSWERERS = ("tool", "function", "ipython")


def is_chat(value: Any) -> bool:
    """Whether a field holds a list of messages, or JSON or Python's text for one."""
    if isinstance(value, str):
        return re.match(r"""\s*\[\s*\{\s*["'](role|content|from|value)["']\s*:""", value) is not None
    first = value[0] if isinstance(value, list) and value else None
    return isinstance(first, dict) and ("role" in first or {"from", "value"} <= first.keys())


def from_messages(origin: str, fields: dict[str, Any], columns: list[str]) -> Record:
    """The chat in these columns of a row, one after the other."""
    lists = [unpacked(take(fields, column)) for column in columns]
    for column, given in zip(columns, lists, strict=True):
        if not is_chat(given) or not all(isinstance(item, dict) and is_chat([item]) for item in given):
            raise AttnwhError(
                f"{origin}: `{column}` must be a list of objects, each with a `role` and a `content`. "
                "In a table's cell, write it as JSON."
            )
    system = fields.get("system")
    if isinstance(system, str) and "role" in lists[0][0] and len(system.split()) < 2:
        system = None  # the name of the system that wrote the chat
    return _record(origin, fields, [_message(item) for given in lists for item in given], system)


def from_instruction(origin: str, fields: dict[str, Any], columns: list[str]) -> Record:
    """A row whose last column is the assistant's answer to the others, after any `history` of such pairs."""
    *asked, answer = (str(value) if (value := take(fields, column)) is not None else "" for column in columns)
    earlier = unpacked(take(fields, "history")) or []
    if not isinstance(earlier, list) or not all(isinstance(pair, list) and len(pair) == 2 for pair in earlier):
        raise AttnwhError(f"{origin}: `history` must be a list of pairs: what was asked, and the answer.")
    pairs = [*earlier, ["\n\n".join(text for text in asked if text.strip()), answer]]
    messages = [
        {"role": r, "content": text} for pair in pairs for r, text in zip(("user", "assistant"), pair, strict=True)
    ]
    return _record(origin, fields, messages if answer else messages[:-1], fields.get("system"))


def _message(given: Message) -> Message:
    """A message in the form that templates take. Parquet gives each one every field of the others, as null."""
    message = {name: value for name, value in given.items() if value is not None or name == "content"}
    if "role" in message:
        return message
    speaker, content = str(message.pop("from", "")), message.pop("value", None)
    if speaker == "function_call" and isinstance(call := unpacked(content), dict | list):
        calls = [{"type": "function", "function": each} for each in (call if isinstance(call, list) else [call])]
        return {"role": "assistant", "content": "", "tool_calls": calls}
    return {"role": ROLES.get(speaker.lower(), speaker.lower()), "content": content} | message


def _record(origin: str, fields: dict[str, Any], messages: list[Message], system: Any) -> Record:
    """Each message is a segment, and a span named after its role. Its reasoning and calls are spans too."""
    if isinstance(system, str) and system.strip() and messages[0].get("role") != "system":
        messages.insert(0, {"role": "system", "content": take(fields, "system")})
    try:
        said = [texts_of(message) for message in messages]
        roles = [message["role"] + "" for message in messages]
    except (TypeError, KeyError, AttributeError):
        raise AttnwhError(
            f"{origin}: a message's role, content or tool_calls is not as OpenAI's are. Mend it."
        ) from None
    record = joined(origin, [text for text, _ in said], "\n\n")
    record.roles = roles
    for role, (start, end), (_, pieces) in zip(roles, record.parts, said, strict=True):
        record.spans += [Span(name, start, end) for name in [role, *[RESULT] * (role in ANSWERERS)] if start < end]
        calls = [piece for piece in pieces if piece.kind == CALL]
        record.spans += [Span(REASONING, start + p.start, start + p.end) for p in pieces if p.kind == REASONING]
        record.spans += [Span(CALL, start + calls[0].start, start + calls[-1].end)] if calls else []
    parts = (part for message in messages if isinstance(message.get("content"), list) for part in message["content"])
    if other := next((part for part in parts if not isinstance(part.get("text"), str)), None):
        record.skip = f"a message has a part that is not text: {other.get('type')}"
    tools = unpacked(fields.get("tools")) or None
    if tools or any(m.keys() != {"role", "content"} or not isinstance(m["content"], str) for m in messages):
        record.chat = json.dumps({"conversation": messages, "tools": tools})
    return record
