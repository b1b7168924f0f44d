"""Average precision, precision, recall and F1, by COCO's rules with no cap on detections."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from skysift.geometry.matching import UNMATCHED, match
from skysift.schemas.values import Array, Rows

COCO_LEVELS = tuple(np.linspace(0.5, 0.95, 10))
RECALL_POINTS = np.linspace(0, 1, 101)
FINE_RECALL_POINTS = np.linspace(0, 1, 4001)
"""For comparing settings: on COCO's points, one object can be worth a whole 0.01."""
AS_GOOD_F1 = 0.003
HIT, FALSE_ALARM, IGNORED = 1, 0, -1
ANY_CLASS = -1


@dataclass
class Truth(Rows):
    """The labels of many images."""

    boxes: Array
    images: Array
    labels: Array
    """Indexes into the classes. An ignored label may be of ANY_CLASS."""
    ignored: Array


@dataclass
class Found(Rows):
    """The detections of many images."""

    boxes: Array
    images: Array
    labels: Array
    scores: Array
    counted: Array
    """False outside the labelled area, where a detection may match but is never a false alarm."""


@dataclass
class Judged:
    order: Array
    """Rows of the `Found`, best first. The other arrays follow this order."""
    scores: Array
    labels: Array
    verdicts: Array
    """(levels, N): HIT, FALSE_ALARM or IGNORED."""
    matches: Array
    """The row of the `Truth` that each hit found at the first level; UNMATCHED for the rest."""
    objects: Array
    """How many there are to find, by class."""

    def precisions(self, label: int, points: Array = RECALL_POINTS) -> Array:
        """(levels, points): the best precision at each of these recalls or beyond."""
        values = []
        for verdicts in self.verdicts[:, self.labels == label]:
            hits = np.cumsum(verdicts[verdicts != IGNORED])
            precision = hits / np.arange(1, len(hits) + 1)
            envelope = np.append(np.maximum.accumulate(precision[::-1])[::-1], 0)
            values.append(envelope[np.searchsorted(hits / self.objects[label], points)])
        return np.array(values)

    def average_precision(self, label: int, points: Array = RECALL_POINTS) -> Array:
        """One value a level."""
        return np.asarray(self.precisions(label, points).mean(axis=1))

    def mean_average_precision(self, points: Array = RECALL_POINTS) -> Array:
        """One value a level, over the classes that have objects."""
        by_class = [
            self.average_precision(int(label), points) for label in np.flatnonzero(self.objects)
        ]
        return np.asarray(np.mean(by_class or [np.zeros(len(self.verdicts))], axis=0))

    def best_threshold(self) -> float:
        """Of the thresholds whose F1 is about the best, the one that gives the truest count."""
        counted = self.verdicts[0] != IGNORED
        hits, scores = np.cumsum(self.verdicts[0, counted]), self.scores[counted]
        if not len(hits):
            return 0.5
        found, objects = np.arange(1, len(hits) + 1), self.objects.sum()
        f1 = 2 * hits / (found + objects)
        good = np.flatnonzero(f1 >= f1.max() - AS_GOOD_F1)
        last = good[np.abs(found[good] - objects).argmin()]
        return float(scores[last] + np.append(scores, 0)[last + 1]) / 2

    def counts(self, threshold: float, label: int | None = None) -> dict[str, float]:
        rows = self.scores >= threshold
        verdicts = self.verdicts[0, rows if label is None else rows & (self.labels == label)]
        objects = int(self.objects.sum() if label is None else self.objects[label])
        hits, found = int((verdicts == HIT).sum()), int((verdicts != IGNORED).sum())
        return {
            "objects": objects,
            "found": found,
            "precision": hits / max(found, 1),
            "recall": hits / max(objects, 1),
            "f1": 2 * hits / max(found + objects, 1),
            "count_bias": (found - objects) / max(objects, 1),
        }


def judge(
    found: Found,
    truth: Truth,
    classes: int,
    levels: tuple[float, ...] = (0.5,),
    distance: float = 0,
) -> Judged:
    """Match by IoU or, given a `distance`, by centres."""
    objects = np.bincount(truth.labels[~truth.ignored], minlength=classes)
    rows = np.repeat(np.arange(len(truth)), np.where(truth.labels == ANY_CLASS, classes, 1))
    truth = truth[rows]
    wild = np.flatnonzero(truth.labels == ANY_CLASS)
    truth.labels[wild] = np.arange(len(wild)) % classes
    order = np.argsort(-found.scores, kind="stable")
    found = found[order]
    matches = match(
        found.boxes,
        found.images * classes + found.labels,
        truth.boxes,
        truth.images * classes + truth.labels,
        truth.ignored,
        levels,
        distance,
    )
    verdicts = np.where(np.append(truth.ignored, False)[matches], IGNORED, HIT)
    verdicts = np.where(
        matches == UNMATCHED, np.where(found.counted, FALSE_ALARM, IGNORED), verdicts
    )
    first = np.where(verdicts[0] == HIT, np.append(rows, 0)[matches[0]], UNMATCHED)
    return Judged(order, found.scores, found.labels, verdicts, first, objects)


def covered(
    truth: Truth, boxes: Array, images: Array, level: float, distance: float = 0, many: bool = False
) -> Array:
    """Which labels have a box of any class near them.

    If a box may cover `many`, `level` is the share of a label that lies in it, not their IoU.
    """
    matches = match(
        truth.boxes, truth.images, boxes, images, np.full(len(boxes), many), (level,), distance
    )
    return np.asarray(matches[0] != UNMATCHED)


def scores_by_class(
    judged: Judged, classes: Sequence[str], threshold: float
) -> tuple[dict[str, float | None], dict[str, dict[str, float | None]]]:
    """The figures for all classes together, and for each. AP50:95 needs COCO's ten levels."""

    def row(ap: Array | None, label: int | None) -> dict[str, float | None]:
        return {
            "ap50": None if ap is None else float(ap[0]),
            "ap50_95": None if ap is None or len(ap) == 1 else float(ap.mean()),
            **judged.counts(threshold, label),
        }

    return row(judged.mean_average_precision(), None), {
        name: row(judged.average_precision(label) if judged.objects[label] else None, label)
        for label, name in enumerate(classes)
    }
