"""Placing heads in a plane so that their distances approach their divergences: metric MDS, by SMACOF (de Leeuw 1977).

The points are those that scikit-learn's MDS gives for the same seed. But that makes several arrays of all the pairs in
each step, which for thousands of heads takes gigabytes and many minutes. This loop makes none.
"""

import math

import numpy as np

from attnwh.support import Doubles
from attnwh.support.kernels import prange, threaded

STARTS, MOST_STEPS = 4, 300
LEAST_GAIN = 1e-6  # in squared stress, for another step to be taken


def map_heads(jsd: Doubles, seed: int) -> tuple[Doubles, float]:
    """Return each head's point, and Kruskal's stress, which is 0 for a perfect map. `jsd` must be symmetric."""
    if not jsd.any():
        return np.zeros((len(jsd), 2)), 0.0
    random = np.random.RandomState(seed)
    maps = [_descend(jsd, random.uniform(size=(len(jsd), 2))) for _ in range(STARTS)]
    return min(maps, key=lambda found: found[1])


def _descend(jsd: Doubles, start: Doubles) -> tuple[Doubles, float]:
    """Improve a map until it hardly gets better."""
    improved, _, _ = _step(jsd, np.ascontiguousarray(start.T))
    previous_error = math.inf
    for _ in range(MOST_STEPS):
        points = improved
        improved, errors, spreads = _step(jsd, points)
        error, spread = errors.sum(), spreads.sum()
        if previous_error - error < LEAST_GAIN * spread:
            break
        previous_error = error
    return points.T, math.sqrt(error / spread)


@threaded
def _step(jsd: Doubles, points: Doubles) -> tuple[Doubles, Doubles, Doubles]:
    """Return the Guttman transform of `points` [axis, head], and each head's squared errors and squared distances."""
    count, x, y = len(jsd), points[0], points[1]
    improved, errors, spreads = np.empty((2, count)), np.empty(count), np.empty(count)
    for g in prange(count):
        along_x = along_y = error = spread = 0.0
        for h in range(count):
            distance = math.sqrt((x[g] - x[h]) ** 2 + (y[g] - y[h]) ** 2)
            ratio = jsd[g, h] / max(distance, 1e-30)
            along_x += ratio * (x[g] - x[h])
            along_y += ratio * (y[g] - y[h])
            error += (distance - jsd[g, h]) ** 2
            spread += distance**2
        improved[0, g], improved[1, g], errors[g], spreads[g] = along_x / count, along_y / count, error, spread
    return improved, errors, spreads
