"""What a net should say of a square: which object it shows, and how well."""

import numpy as np

from skysift.geometry.boxes import area, intersection, iou
from skysift.geometry.jit import compiled
from skysift.schemas.values import Array

NOTHING = -1
ANY_SIDE = (0.0, np.inf)


@compiled
def best_fits(
    scenes: Array,
    inner: Array,
    truth: Array,
    ignored: Array,
    starts: Array,
    sides: tuple[float, float],
) -> tuple[Array, Array, Array]:
    """For each square (centre and side of the object that it would fit best), the nearest label.

    Returns the label's row or NOTHING; the fit, as the IoU of the square with the label's own
    square; and whether the square lies on an ignored label. A label's side is taken to be within
    `sides`.
    """
    rows = np.full(len(scenes), NOTHING)
    fits = np.zeros(len(scenes))
    doubtful = np.zeros(len(scenes), np.bool_)
    own, other = np.empty(4), np.empty(4)
    for i in range(len(scenes)):
        x, y, side = inner[i]
        own[0], own[1], own[2], own[3] = x - side / 2, y - side / 2, x + side / 2, y + side / 2
        for j in range(starts[scenes[i]], starts[scenes[i] + 1]):
            half = max(truth[j, 2] - truth[j, 0], truth[j, 3] - truth[j, 1]) / 2
            half = min(max(half, sides[0] / 2), sides[1] / 2)
            cx, cy = (truth[j, 0] + truth[j, 2]) / 2, (truth[j, 1] + truth[j, 3]) / 2
            if abs(cx - x) >= half + side / 2 or abs(cy - y) >= half + side / 2:
                continue
            other[0], other[1], other[2], other[3] = cx - half, cy - half, cx + half, cy + half
            fit = iou(own, other)
            if ignored[j]:
                doubtful[i] |= fit > 0.15 or intersection(own, truth[j]) > 0.4 * area(own)
            elif fit > fits[i]:
                rows[i], fits[i] = j, fit
    return rows, fits, doubtful


def ramp(values: Array, ends: tuple[float, float]) -> Array:
    return np.asarray(np.clip((values - ends[0]) / (ends[1] - ends[0]), 0, 1))
