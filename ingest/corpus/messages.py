"""The texts inside a chat message: its content, its reasoning and its tool calls.

`map_message_texts` visits a message's texts in a fixed order. Reading uses that order to lay them out as a record's
text, and encoding uses it to find the same texts in the chat template's output.
"""

import json
import re
from collections.abc import Callable
from typing import Any, NamedTuple

Message = dict[str, Any]
REASONING, CALL, RESULT = "reasoning", "tool call", "tool result"  # span names
VARIABLES = "chat_template_kwargs"  # the field of a row that sets its template's variables, such as enable_thinking
REASONING_FIELDS = ("reasoning_content", "reasoning", "thinking")
OPEN, CLOSE = "<think>", "</think>"
MEDIA = re.compile("image|audio|video|file|document")
INLINE_REASONING = re.compile(rf"(\s*)(.*{CLOSE})(.*)", re.DOTALL)  # the opening tag may have been in the prompt


class MessageText(NamedTuple):
    """Where one of a message's texts lies in the flattened message."""

    start: int
    end: int
    kind: str | None  # REASONING, CALL, or None for ordinary content


# Takes a text, its kind, and the separator between it and the previous text. Returns the text to put in its place.
TextMapper = Callable[[str, str | None, str], str]


def has_content_parts(message: Message) -> bool:
    """Whether a message's content is a list of text and media parts. A tool's result may be some other list."""
    content = message.get("content")
    return isinstance(content, list) and all(map(_is_content_part, content))


def as_parts(content: Any) -> Any:
    """Return a message's content as a list of parts, if it is a text."""
    if isinstance(content, str):
        return [{"type": "text", "text": content}] if content else []
    return content or []


def _is_content_part(item: Any) -> bool:
    if not isinstance(item, dict):
        return False
    return isinstance(item.get("text"), str) or MEDIA.search(str(item.get("type"))) is not None


def map_message_texts(message: Message, mapper: TextMapper) -> Message:
    """Copy a message, passing each of its non-empty texts through `mapper`."""

    def map_value(value: Any, kind: str | None, separator: str = "\n") -> Any:
        text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        return mapper(text, kind, separator) if text else value

    def map_content(text: Any) -> str:
        if not isinstance(text, str):
            raise TypeError(f"a message's text is a {type(text).__name__}")
        match = INLINE_REASONING.fullmatch(text) if CLOSE in text and message["role"] == "assistant" else None
        if not match:
            return str(map_value(text, None))
        space, reasoning, answer = match.groups()
        mapped = [
            map_value(space, None),
            map_value(reasoning, REASONING, "" if space else "\n"),
            map_value(answer, None, ""),
        ]
        return "".join(mapped)

    def map_call(call: dict[str, Any]) -> dict[str, Any]:
        if isinstance(call.get("function"), dict):
            return call | {"function": map_call(call["function"])}
        mapped = call | {"name": map_value(call["name"], CALL)}
        arguments = call.get("arguments")
        if isinstance(arguments, dict):
            mapped["arguments"] = {map_value(key, CALL): map_value(value, CALL) for key, value in arguments.items()}
        elif arguments:
            mapped["arguments"] = map_value(arguments, CALL)
        return mapped

    result = dict(message)
    for name in REASONING_FIELDS:
        if message.get(name):
            result[name] = map_value(message[name], REASONING)
    content: Any = message.get("content")
    if has_content_parts(message):
        result["content"] = [
            part | {"text": map_content(part["text"])} if part.get("text") else part for part in content
        ]
    elif isinstance(content, str):
        result["content"] = map_content(content)
    elif content is not None:
        result["content"] = map_value(content, None)
    if message.get("function_call"):
        result["function_call"] = map_call(message["function_call"])
    if message.get("tool_calls"):
        result["tool_calls"] = list(map(map_call, message["tool_calls"]))
    return result


def flatten_message(message: Message) -> tuple[str, list[MessageText]]:
    """Join a message's texts, each on a new line, and say where each lies. A plain message gives just its content."""
    flattened = ""
    positions: list[MessageText] = []

    def append(text: str, kind: str | None, separator: str) -> str:
        nonlocal flattened
        if flattened:
            flattened += separator
        positions.append(MessageText(len(flattened), len(flattened) + len(text), kind))
        flattened += text
        return text

    map_message_texts(message, append)
    return flattened, positions
