"""A user's regular expression, kept from hanging or filling the memory."""

import math
import time

import regex

from attnwh.support import AttnwhError, Range

MAX_SIZE = 10**6  # `regex` writes a counted repeat out, so nested ones multiply
SPARE_SECONDS = 1.0
SECONDS_PER_TEXT, SECONDS_PER_CHARACTER = 1e-3, 1e-5
PIECE = regex.compile(r"\\.|\[\^?\]?(?:\\.|[^]\\])*\]|\{([0-9]{1,9})[0-9,]*\}|.", regex.DOTALL)


class Pattern:
    """A pattern of --keep. Each text earns it some time, of which it may save a little."""

    def __init__(self, written: str) -> None:
        self.written, self._spare = written, SPARE_SECONDS
        if _size(written) > MAX_SIZE:
            raise AttnwhError(f"--keep {written}: its counts multiply to over {MAX_SIZE:,}. Use + or * instead.")
        try:
            self._compiled = regex.compile(written)
        except (regex.error, RecursionError) as error:
            raise AttnwhError(f"--keep {written} is not a regular expression ({error}).") from None

    def find(self, text: str) -> list[Range]:
        earned = SECONDS_PER_TEXT + SECONDS_PER_CHARACTER * len(text)
        found, seconds = self._timed(text, SPARE_SECONDS + earned)
        if seconds > earned:
            # Garbage collection may have caused the delay, so measure again. A slow pattern is slow both times.
            found, seconds = self._timed(text, SPARE_SECONDS + earned)
        self._spare = min(SPARE_SECONDS, self._spare + earned - seconds)
        if self._spare < 0:
            self._spare = SPARE_SECONDS
            raise AttnwhError(
                f"--keep {self.written} takes too long, as on the text {text[:40]!r}. "
                "Write it so that there is one way to match, without a repeat inside a repeat."
            )
        return found

    def _timed(self, text: str, timeout: float) -> tuple[list[Range], float]:
        """The matches, and this thread's CPU time in seconds, which is infinite if time or memory ran out.

        `regex` compares the timeout with the CPU time of the whole process, so it must leave room for other threads.
        """
        started = time.thread_time()
        try:
            found = [match.span() for match in self._compiled.finditer(text, timeout=timeout)]
        except (TimeoutError, MemoryError):
            return [], math.inf
        return found, time.thread_time() - started


def _size(pattern: str) -> int:
    """How many items a pattern has once its counted repeats are written out."""
    groups: list[list[int]] = [[]]  # those that are open, each with its items' sizes
    for piece in PIECE.finditer(pattern):
        if piece[0] == "(":
            groups.append([])
        elif piece[1] and groups[-1]:
            groups[-1][-1] *= int(piece[1]) or 1
        else:
            size = sum(groups.pop()) if piece[0] == ")" and len(groups) > 1 else 1
            groups[-1].append(size)
    return sum(map(sum, groups))
