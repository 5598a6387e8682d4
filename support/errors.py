"""The one error that attnwh raises on purpose, and the one way it tells a user something in passing."""

import difflib
import sys
from collections.abc import Iterable


class AttnwhError(Exception):
    """A problem that the user can put right. The message names the cause and the remedy."""


def note(message: str) -> None:
    """Say something that is not a result."""
    print(message, file=sys.stderr, flush=True)


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """A suggestion to append to a message, or nothing."""
    close = difflib.get_close_matches(name, list(known), n=1)
    return f" Did you mean {close[0]!r}?" if close else ""


def first_line(error: BaseException) -> str:
    """The gist of a library's error, to quote in one of ours."""
    lines = str(error).strip().splitlines()
    return lines[0].rstrip(".") if lines else type(error).__name__


def unknown(kind: str, name: str, known: Iterable[str], command: str, place: object = None) -> AttnwhError:
    """The error for a name that is not among the `known` ones, which `attnwh COMMAND` lists."""
    hint = did_you_mean(name, known) or f" `attnwh {command}` lists them."
    return AttnwhError(f"There is no {kind} {name!r}{f' in {place}' if place else ''}.{hint}")
