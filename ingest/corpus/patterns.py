"""A user's regular expression, kept from hanging or filling the memory."""

import time
from contextlib import suppress

import regex

from attnwh.ingest.corpus.records import Range
from attnwh.support import AttnwhError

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
        # The clock also counts other threads and the garbage collector, so one timeout may not be the pattern's fault.
        with suppress(TimeoutError, MemoryError):
            return self._find_in_time(text)
        try:
            return self._find_in_time(text)
        except (TimeoutError, MemoryError):
            self._spare = SPARE_SECONDS
            raise AttnwhError(
                f"--keep {self.written} takes too long, as on the text {text[:40]!r}. "
                "Write it so that there is one way to match, without a repeat inside a repeat."
            ) from None

    def _find_in_time(self, text: str) -> list[Range]:
        allowed, started = self._spare + SECONDS_PER_TEXT + SECONDS_PER_CHARACTER * len(text), time.thread_time()
        found = [match.span() for match in self._compiled.finditer(text, timeout=allowed)]
        self._spare = min(SPARE_SECONDS, max(0, allowed - (time.thread_time() - started)))
        return found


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
