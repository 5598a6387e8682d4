"""Conversations as data sets hold them: OpenAI's messages, ShareGPT's turns, and Alpaca's instructions."""

import json
import re
from dataclasses import replace
from typing import Any

from more_itertools import always_iterable

from attnwh.ingest.corpus import Record, Span
from attnwh.ingest.corpus.formats.values import parse_json_cell, pop_field
from attnwh.ingest.corpus.messages import (
    CALL,
    REASONING,
    RESULT,
    VARIABLES,
    Message,
    flatten_message,
    has_content_parts,
)
from attnwh.ingest.corpus.records import joined
from attnwh.support import AttnwhError

NAMES = ("messages", "conversations", "conversation")  # of the fields that are taken for the chat unasked
SYSTEM = ("system", "system_prompt")
COMPANIONS = (*SYSTEM, "tools", "documents", VARIABLES)  # the fields of a row that go with its chat
SAYING = {"content", "value", "tool_calls", "function_call"}  # a message has one of these
ROLES = {"human": "user", "observation": "tool"} | dict.fromkeys(("gpt", "chatgpt", "bard", "bing", "bot"), "assistant")
ANSWERERS = ("tool", "function", "ipython")
KNOWN_ROLES = ("system", "developer", "user", "assistant", "model", *ANSWERERS)  # which templates know in lower case


def is_chat(value: Any) -> bool:
    """Whether a field holds a list of messages, or JSON or Python's text for one."""
    if isinstance(value, str):
        return re.match(r"""\s*\[\s*\{\s*["'](role|content|from|value)["']\s*:""", value) is not None
    first = value[0] if isinstance(value, list) and value else None
    return isinstance(first, dict) and ("role" in first or {"from", "value"} <= first.keys())


def from_messages(origin: str, fields: dict[str, Any], columns: list[str]) -> Record:
    """The chat in a column of a row. A second column continues it, with messages or with the assistant's answer."""
    given, *more = (parse_json_cell(pop_field(fields, column)) for column in columns)
    for rest in more if isinstance(given, list) else []:
        given += [{"role": "assistant", "content": rest}] if isinstance(rest, str) else always_iterable(rest, dict)
    if not is_chat(given) or not all(is_chat([item]) and item.keys() & SAYING for item in given):
        raise AttnwhError(
            f"{origin}: `{' and '.join(columns)}` must be a list of objects, each with a `role` and a `content`. "
            "In a table's cell, write it as JSON."
        )
    return _record(origin, fields, list(map(_message, given)))


def from_instruction(origin: str, fields: dict[str, Any], columns: list[str]) -> Record:
    """A row whose last column is the assistant's answer to the others, after any `history` of such pairs."""
    *asked, answer = (str(value) if (value := pop_field(fields, column)) is not None else "" for column in columns)
    earlier = parse_json_cell(pop_field(fields, "history")) or []
    if not isinstance(earlier, list) or not all(isinstance(pair, list) and len(pair) == 2 for pair in earlier):
        raise AttnwhError(f"{origin}: `history` must be a list of pairs: what was asked, and the answer.")
    pairs = [*earlier, ["\n\n".join(text for text in asked if text.strip()), answer]]
    messages = [
        {"role": r, "content": text} for pair in pairs for r, text in zip(("user", "assistant"), pair, strict=True)
    ]
    return _record(origin, fields, messages if answer else messages[:-1])


def as_chat(record: Record, *, answered: bool) -> Record:
    """A text as the user's message. A pair's second segment is the assistant's, if it is known to be `answered`."""
    if record.skip or record.roles:
        return record
    if record.segments and not answered:
        raise AttnwhError(
            f"{record.origin}: this is a pair, and --as-chat sends one message. Join the two with --template, "
            "or name the assistant's answer with --pair-column."
        )
    speakers = zip(("user", "assistant"), record.parts, strict=False)
    messages = [{"role": role, "content": record.text[start:end]} for role, (start, end) in speakers]
    quoted = {span.name for span in record.spans}  # a template's {system} is not sent again, and {user} is the field
    chat = _record(record.origin, {name: value for name, value in record.meta.items() if name not in quoted}, messages)
    moves = [(old, new - old) for (old, _), (new, _) in zip(record.parts[::-1], chat.parts[::-1], strict=False)]

    def moved(place: int, character: int) -> int:
        return place + next(by for start, by in moves if start <= character)

    spans = [
        replace(span, start=moved(span.start, span.start), end=moved(span.end, span.end - 1)) for span in record.spans
    ]
    own = {name: getattr(chat, name) for name in ("text", "segments", "roles", "chat")}
    return replace(
        record,
        **own,
        spans=[span for span in chat.spans if span.name not in quoted] + spans,
        words=record.words if chat.text == record.text else None,
    )


def _message(given: Message) -> Message:
    """A message in the form that templates take. Parquet gives each one every field of the others, as null."""
    message = {name: value for name, value in given.items() if value is not None or name == "content"}
    if "role" in message:
        message["role"] = _role(message["role"])
        return (
            message if "value" not in message else {"role": message["role"], "content": message.pop("value")} | message
        )
    speaker, content = str(message.pop("from", "")).strip().lower(), message.pop("value", None)
    if speaker == "function_call" and isinstance(call := parse_json_cell(content), dict | list):
        calls = [{"type": "function", "function": each} for each in (call if isinstance(call, list) else [call])]
        return {"role": "assistant", "content": "", "tool_calls": calls}
    return {"role": ROLES.get(speaker, speaker), "content": content} | message


def _role(given: Any) -> Any:
    """A role as templates spell it. One of the corpus's own, such as a character's name, keeps its capitals."""
    if not isinstance(given, str):
        return given
    return given.strip().lower() if given.strip().lower() in KNOWN_ROLES else given.strip()


def _record(origin: str, fields: dict[str, Any], messages: list[Message]) -> Record:
    """Each message is a segment, and a span named after its role. Its reasoning and calls are spans too."""
    for field in SYSTEM:
        named = re.fullmatch(
            r"\s*|[\w/:-]+(\.[\w-]+)*", str(pop_field(dict(fields), field) or ""), re.ASCII
        )  # or it is empty
        if not named and messages[0].get("role") != "system":  # gpt-4.1 is who wrote the chat, and no prompt
            messages.insert(0, {"role": "system", "content": pop_field(fields, field)})
    try:
        said = [flatten_message(message) for message in messages]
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
    parts = (part for message in messages if has_content_parts(message) for part in message["content"])
    if other := next((part for part in parts if not isinstance(part.get("text"), str)), None):
        record.skip = f"a message has a part that is not text: {other.get('type')}"
    arguments = _template_arguments(origin, fields)
    if arguments or any(m.keys() != {"role", "content"} or not isinstance(m["content"], str) for m in messages):
        record.chat = json.dumps({"conversation": messages, "tools": None} | arguments)
    return record


def _template_arguments(origin: str, fields: dict[str, Any]) -> dict[str, Any]:
    """What a row gives its chat template besides the messages: tools, documents to ground an answer in, variables."""
    tools, documents, variables = (
        parse_json_cell(pop_field(dict(fields), name)) for name in ("tools", "documents", VARIABLES)
    )
    found: dict[str, Any] = {"tools": tools} if isinstance(tools, list) else {}
    if isinstance(documents, list) and documents and all(isinstance(each, dict) for each in documents):
        found["documents"] = documents
    if variables and not isinstance(variables, dict):
        raise AttnwhError(f'{origin}: `{VARIABLES}` must be a JSON object, such as {{"enable_thinking": false}}.')
    # Parquet gives each row every variable of the others, as null.
    if given := {name: value for name, value in (variables or {}).items() if value is not None}:
        found[VARIABLES] = given
    return found
