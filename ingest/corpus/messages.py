"""What the messages of a chat say: their content, their reasoning and their tool calls.

`retold` goes through a message's texts in one order. The reader lays them out as a record's text by that order, and
the encoder finds them again by it in what a chat template writes.
"""

import json
import re
from collections.abc import Callable
from typing import Any, NamedTuple

Message = dict[str, Any]
REASONING, CALL, RESULT = "reasoning", "tool call", "tool result"  # the names of their spans
VARIABLES = "chat_template_kwargs"  # the field of a row that sets its template's variables, such as enable_thinking
REASONING_FIELDS = ("reasoning_content", "reasoning", "thinking")
OPEN, CLOSE = "<think>", "</think>"
MEDIA = re.compile("image|audio|video|file|document")
THOUGHT = re.compile(rf"(\s*)(.*{CLOSE})(.*)", re.DOTALL)  # the opening tag may have been the prompt's


class Piece(NamedTuple):
    """One of a message's texts, by its place in the message's segment."""

    start: int
    end: int
    kind: str | None  # REASONING or CALL; None for content


Retell = Callable[[str, str | None, str], str]  # takes a text, its kind, and what parts it from the one before


def has_content_parts(message: Message) -> bool:
    """Whether its content is a list of texts and media, and not such a list as a tool may return."""
    given = message.get("content")
    return isinstance(given, list) and all(
        isinstance(part, dict) and (isinstance(part.get("text"), str) or MEDIA.search(str(part.get("type"))))
        for part in given
    )


def map_message_texts(message: Message, retell: Retell) -> Message:
    """A message with each of its texts, other than empty ones, passed through `retell`."""

    def told(value: Any, kind: str | None, after: str = "\n") -> Any:
        text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        return retell(text, kind, after) if text else value

    def content(text: str) -> str:
        thought = THOUGHT.fullmatch(text) if CLOSE in text and message["role"] == "assistant" else None
        if not thought:
            return str(told(text + "", None))
        space, reasoning, answer = thought.groups()
        return str(told(space, None) + told(reasoning, REASONING, "" if space else "\n") + told(answer, None, ""))

    def call(given: dict[str, Any]) -> dict[str, Any]:
        if isinstance(given.get("function"), dict):
            return given | {"function": call(given["function"])}
        name, arguments = told(given["name"], CALL), given.get("arguments")
        if isinstance(arguments, dict):
            pairs = [(told(key, CALL), told(value, CALL)) for key, value in arguments.items()]
            return given | {"name": name, "arguments": dict(pairs)}
        return given | {"name": name} | ({"arguments": told(arguments, CALL)} if arguments else {})

    new = message | {name: told(message[name], REASONING) for name in REASONING_FIELDS if message.get(name)}
    given: Any = message.get("content")
    if has_content_parts(message):
        new["content"] = [part | {"text": content(part["text"])} if part.get("text") else part for part in given]
    elif given is not None:
        new["content"] = content(given) if isinstance(given, str) else told(given, None)
    new |= {"function_call": call(message["function_call"])} if message.get("function_call") else {}
    return new | ({"tool_calls": list(map(call, message["tool_calls"]))} if message.get("tool_calls") else {})


def flatten_message(message: Message) -> tuple[str, list[Piece]]:
    """A message as one text, with a line for each piece. Content that stands alone is unchanged."""
    whole, pieces = "", list[Piece]()

    def add(text: str, kind: str | None, after: str) -> str:
        nonlocal whole
        whole += after * bool(whole) + text
        pieces.append(Piece(len(whole) - len(text), len(whole), kind))
        return text

    map_message_texts(message, add)
    return whole, pieces
