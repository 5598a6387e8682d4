"""What attnwh says besides its results: the one error that it raises on purpose, notes, and progress bars."""

import difflib
import re
import sys
from collections.abc import Iterable
from functools import cache
from typing import Any

CONTROL = re.compile("[\0-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


class Skip(Exception):
    """A record cannot be given to this model, so it is left out of the run. The message is the reason."""


class AttnwhError(Exception):
    """A problem that the user can put right. The message names the cause and the remedy."""

    def __str__(self) -> str:
        return printable_lines(super().__str__())


def note(message: str) -> None:
    """Say something that is not a result, above any progress bar."""
    from tqdm import tqdm

    tqdm.write(printable_lines(message), sys.stderr)
    sys.stderr.flush()


def printable(text: str) -> str:
    """Text with its control characters spelt out, so that a corpus cannot command the terminal."""
    return CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)


def printable_lines(text: str) -> str:
    """The same, for a text whose newlines and tabs are its own."""
    return CONTROL.sub(lambda match: match[0] if match[0] in "\n\t" else printable(match[0]), text)


def counted_as(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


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


@cache
def _bar_class() -> Any:
    """The class of every progress bar. It is made once, because tqdm starts a permanent thread for each subclass."""
    from tqdm import tqdm

    class Bar(tqdm):  # type: ignore[misc]
        def refresh(self, *given: Any, **keywords: Any) -> None:
            # Writing a note redraws every bar. One drawn before its delay has passed would stay on the screen.
            if not self.disable and self.format_dict["elapsed"] >= self.delay:
                super().refresh(*given, **keywords)

    return Bar


def progress(description: str, total: float | None, unit: str, **settings: Any) -> Any:
    """A bar with rate and time left. In a log file it is drawn seldom."""
    interval = 0.2 if sys.stderr.isatty() else 15
    return _bar_class()(desc=description, total=total, unit=f" {unit}", mininterval=interval, smoothing=0, **settings)
