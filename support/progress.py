"""Progress bars, on standard error."""

import sys
from typing import Any

from tqdm import tqdm


def progress(description: str, total: float | None, unit: str, **settings: Any) -> Any:
    """A bar with rate and time left. In a log file it is drawn seldom."""
    interval = 0.2 if sys.stderr.isatty() else 15
    return tqdm(desc=description, total=total, unit=f" {unit}", mininterval=interval, smoothing=0, **settings)
