"""What every part needs and none owns: errors, settings, files, progress, devices and workers."""

from attnwh.support.aliases import Floats, Row
from attnwh.support.messages import AttnwhError, did_you_mean, first_line, note, progress, unknown

__all__ = ["AttnwhError", "Floats", "Row", "did_you_mean", "first_line", "note", "progress", "unknown"]
