"""Greedy suppression of duplicates."""

import numpy as np

from skysift.geometry import grid
from skysift.geometry.boxes import iou
from skysift.geometry.jit import compiled
from skysift.schemas.values import Array

LABELLED_TWICE = 0.7
"""Two labels that overlap by more than this IoU are taken to be of one object."""


@compiled
def _suppress(boxes: Array, order: Array, groups: Array, overlap: float) -> Array:
    index = grid.build(boxes, groups)
    gone = np.zeros(len(boxes), np.bool_)
    seen = np.full(len(boxes), -1)
    nearby = np.empty(len(boxes), np.int64)
    kept = np.empty(len(boxes), np.int64)
    count = 0
    for i in order:
        if gone[i]:
            continue
        kept[count] = i
        count += 1
        for j in nearby[: grid.near(index, boxes[i], groups[i], seen, i, nearby)]:
            if groups[j] == groups[i] and iou(boxes[i], boxes[j]) > overlap:
                gone[j] = True
    return kept[:count]


def suppress(boxes: Array, scores: Array, overlap: float, groups: Array | None = None) -> Array:
    """Rows to keep, best first: a box goes if a kept one of its group overlaps it by more.

    Equal scores are ranked by position, so the order of the input does not matter.
    """
    order = np.lexsort((boxes[:, 0], boxes[:, 1], -scores))
    groups = np.zeros(len(boxes), np.int64) if groups is None else groups.astype(np.int64)
    return _suppress(np.ascontiguousarray(boxes, np.float64), order, groups, float(overlap))


def repeats(labels: Array, ignored: Array, images: Array | None = None) -> Array:
    """Which labels repeat another. An object that was labelled twice can be found only once."""
    twice = np.ones(len(labels), bool)
    twice[suppress(labels, -1.0 * ignored, LABELLED_TWICE, images)] = False
    return twice
