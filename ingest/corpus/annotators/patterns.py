"""Run a user's regular expression with limits on its time and memory."""

import math
import time

import regex

from attnwh.support import AttnwhError, Range

MAX_EXPANDED_SIZE = 10**6  # `regex` expands a counted repeat such as a{9} in memory, and nested counts multiply
RESERVE_SECONDS = 1.0
SECONDS_PER_TEXT, SECONDS_PER_CHARACTER = 1e-3, 1e-5
# Matches one element of a pattern: an escape, a character class, a counted repeat, or any other character.
ELEMENT = regex.compile(r"\\.|\[\^?\]?(?:\\.|[^]\\])*\]|\{(?P<count>[0-9]{1,9})[0-9,]*\}|.", regex.DOTALL)


class KeepPattern:
    """A regular expression of --keep, with a timeout in proportion to the text's length.

    Time over that allowance comes out of a reserve of one second, which faster matches fill up again. So one slow
    match is tolerated, and a pattern that is slow on every text is refused.
    """

    def __init__(self, pattern: str) -> None:
        self.pattern = pattern
        self._reserve = RESERVE_SECONDS
        if _expanded_size(pattern) > MAX_EXPANDED_SIZE:
            raise AttnwhError(
                f"--keep {pattern}: its repeat counts multiply to over {MAX_EXPANDED_SIZE:,}. Use + or * instead."
            )
        try:
            self._compiled = regex.compile(pattern)
        except (regex.error, RecursionError) as error:
            raise AttnwhError(f"--keep {pattern} is not a regular expression ({error}). Fix the pattern.") from None

    def find(self, text: str) -> list[Range]:
        allowance = SECONDS_PER_TEXT + SECONDS_PER_CHARACTER * len(text)
        matches, seconds = self._find_timed(text, RESERVE_SECONDS + allowance)
        if seconds > allowance:
            # Garbage collection may have caused the delay, so measure again. A slow pattern is slow both times.
            matches, seconds = self._find_timed(text, RESERVE_SECONDS + allowance)
        self._reserve = min(RESERVE_SECONDS, self._reserve + allowance - seconds)
        if self._reserve < 0:
            self._reserve = RESERVE_SECONDS
            raise AttnwhError(
                f"--keep {self.pattern} takes too long, for example on the text {text[:40]!r}. "
                "Rewrite it so that a text can match in only one way, without a repeat inside a repeat."
            )
        return matches

    def _find_timed(self, text: str, timeout: float) -> tuple[list[Range], float]:
        """Return the matches and this thread's CPU seconds, which are infinite if time or memory ran out.

        `regex` compares the timeout with the CPU time of the whole process, so it must leave room for other threads.
        """
        started = time.thread_time()
        try:
            matches = [match.span() for match in self._compiled.finditer(text, timeout=timeout)]
        except (TimeoutError, MemoryError):
            return [], math.inf
        return matches, time.thread_time() - started


def _expanded_size(pattern: str) -> int:
    """How many elements a pattern has once its counted repeats are expanded."""
    open_groups: list[list[int]] = [[]]  # for each, the sizes of its elements so far
    for element in ELEMENT.finditer(pattern):
        if element[0] == "(":
            open_groups.append([])
        elif element["count"] and open_groups[-1]:
            open_groups[-1][-1] *= int(element["count"]) or 1
        else:
            size = sum(open_groups.pop()) if element[0] == ")" and len(open_groups) > 1 else 1
            open_groups[-1].append(size)
    return sum(map(sum, open_groups))
