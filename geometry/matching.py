"""One-to-one matching of detections to labels, as the COCO evaluation does it."""

import numpy as np

from skysift.geometry import grid
from skysift.geometry.boxes import area, around, centres, intersection, iou
from skysift.geometry.jit import compiled
from skysift.schemas.values import Array

UNMATCHED = -1


@compiled
def _closeness(found: Array, truth: Array, crowd: bool, distance: float) -> float:
    if crowd:
        return intersection(found, truth) / max(area(found), 1e-12)
    if distance > 0:
        dx = (found[0] + found[2] - truth[0] - truth[2]) / 2
        dy = (found[1] + found[3] - truth[1] - truth[3]) / 2
        # One half at `distance`, so that points and boxes share the level 0.5.
        return float(1 - np.hypot(dx, dy) / (2 * distance))
    return iou(found, truth)


@compiled
def _match(
    found: Array,
    found_groups: Array,
    truth: Array,
    extents: Array,
    truth_groups: Array,
    ignored: Array,
    levels: Array,
    distance: float,
) -> Array:
    index = grid.build(extents, truth_groups)
    matches = np.full((len(levels), len(found)), UNMATCHED)
    taken = np.zeros((len(levels), len(truth)), np.bool_)
    seen = np.full(len(truth), -1)
    nearby = np.empty(len(truth), np.int64)
    for i in range(len(found)):
        count = grid.near(index, found[i], found_groups[i], seen, i, nearby)
        candidates = np.sort(nearby[:count])
        for k in range(len(levels)):
            for crowds in (False, True):
                best = levels[k]
                for j in candidates:
                    if ignored[j] != crowds or taken[k, j] or truth_groups[j] != found_groups[i]:
                        continue
                    crowd = crowds and area(truth[j]) > 0
                    closeness = _closeness(found[i], truth[j], crowd, distance)
                    if closeness >= best:
                        best, matches[k, i] = closeness, j
                if matches[k, i] != UNMATCHED:
                    taken[k, matches[k, i]] = not crowds
                    break
    return matches


def match(
    found: Array,
    found_groups: Array,
    truth: Array,
    truth_groups: Array,
    ignored: Array,
    levels: tuple[float, ...] = (0.5,),
    distance: float = 0,
) -> Array:
    """(levels, found) rows of `truth`, or UNMATCHED. `found` must be sorted best first.

    Each detection takes the closest free label of its group that reaches the IoU level or, given a
    `distance`, whose centre lies within it. Failing that it may fall on an ignored label, which
    takes any number of detections.
    """
    extents = truth
    if distance:
        reach = around(centres(truth), 2 * distance)
        extents = np.hstack([np.minimum(truth, reach)[:, :2], np.maximum(truth, reach)[:, 2:]])
    return _match(
        np.ascontiguousarray(found, np.float64),
        found_groups.astype(np.int64),
        np.ascontiguousarray(truth, np.float64),
        np.ascontiguousarray(extents, np.float64),
        truth_groups.astype(np.int64),
        ignored.astype(np.bool_),
        np.array(levels, np.float64),
        float(distance),
    )
