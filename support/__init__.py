"""What all the other folders share: errors, settings, files, progress, devices and workers."""

from attnwh.support.aliases import Bools, Doubles, Floats, Ints, Range, Row
from attnwh.support.messages import (
    AttnwhError,
    Skip,
    counted_as,
    did_you_mean,
    first_line,
    note,
    printable,
    printable_lines,
    progress,
    unknown,
)

__all__ = [
    "AttnwhError",
    "Bools",
    "Doubles",
    "Floats",
    "Ints",
    "Range",
    "Row",
    "Skip",
    "counted_as",
    "did_you_mean",
    "first_line",
    "note",
    "printable",
    "printable_lines",
    "progress",
    "unknown",
]
