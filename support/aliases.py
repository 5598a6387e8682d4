"""Short names for the types that are used throughout attnwh."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Row = dict[str, Any]  # one row of a table or a query, by column name
Floats = NDArray[np.float32]
Doubles = NDArray[np.float64]
Ints = NDArray[np.int64]
Range = tuple[int, int]  # the start and end of a stretch of characters, as in a slice
Bools = NDArray[np.bool_]
