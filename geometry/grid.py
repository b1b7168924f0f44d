"""A spatial hash, which makes suppression and matching near-linear in the number of boxes."""

import numpy as np

from skysift.geometry.jit import compiled
from skysift.schemas.values import Array


@compiled
def _bucket(group: int, column: int, row: int, mask: int) -> int:
    return ((group * 83492791) ^ (column * 73856093) ^ (row * 19349663)) & mask


@compiled
def _span(box: Array, cell: float) -> tuple[int, int, int, int]:
    return (
        int(np.floor(box[0] / cell)),
        int(np.floor(box[1] / cell)),
        int(np.floor(box[2] / cell)) + 1,
        int(np.floor(box[3] / cell)) + 1,
    )


@compiled
def build(boxes: Array, groups: Array) -> tuple[Array, Array, float]:
    """Enter each box in every cell that it touches: bucket starts, their members, the cell side."""
    # With the root mean square side, the entries are linear in the boxes whatever their sizes.
    total = 0.0
    for box in boxes:
        total += max(box[2] - box[0], box[3] - box[1]) ** 2
    cell = max(2 * np.sqrt(total / max(len(boxes), 1)), 1e-3)
    buckets = 16
    while buckets < 4 * len(boxes):
        buckets *= 2
    starts = np.zeros(buckets + 1, np.int64)
    members = np.empty(0, np.int64)
    for filling in (False, True):
        for i in range(len(boxes)):
            x0, y0, x1, y1 = _span(boxes[i], cell)
            for row in range(y0, y1):
                for column in range(x0, x1):
                    bucket = _bucket(groups[i], column, row, buckets - 1)
                    if filling:
                        starts[bucket] -= 1
                        members[starts[bucket]] = i
                    else:
                        starts[bucket] += 1
        if not filling:
            starts = np.cumsum(starts)
            members = np.empty(starts[-1], np.int64)
    return starts, members, cell


@compiled
def near(
    grid: tuple[Array, Array, float], box: Array, group: int, seen: Array, visit: int, out: Array
) -> int:
    """Write to `out` every box that may touch this one, and some more; return how many.

    `seen` keeps a box from being listed twice: `visit` must differ from call to call.
    """
    starts, members, cell = grid
    x0, y0, x1, y1 = _span(box, cell)
    if (x1 - x0) * (y1 - y0) > len(out):
        out[:] = np.arange(len(out))
        return len(out)
    count = 0
    for row in range(y0, y1):
        for column in range(x0, x1):
            bucket = _bucket(group, column, row, len(starts) - 2)
            for other in members[starts[bucket] : starts[bucket + 1]]:
                if seen[other] != visit:
                    seen[other] = visit
                    out[count] = other
                    count += 1
    return count
