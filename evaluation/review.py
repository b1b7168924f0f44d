"""A model's results on labelled images, sorted into hits and kinds of mistake."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from skysift.evaluation.metrics import FALSE_ALARM, HIT, Found, Judged, Truth, covered
from skysift.formats.working import View
from skysift.geometry import boxes
from skysift.geometry.matching import UNMATCHED
from skysift.schemas.values import Array

TOUCHING = 0.1
"""A box that has this share of itself in another is taken to be aimed at it."""
LIKELY = 0.6
"""The least score of a likely missing label."""
REASONS = ("labelled twice", "scored too low", "wrong box or class", "rejected")


@dataclass
class Evaluation:
    """Boxes are in source pixels, and images are numbered as `views`."""

    summary: dict[str, Any]
    judged: Judged
    found: Found
    truth: Truth
    views: list[View]
    point_side: float = 0
    """The side, in working pixels, of the square that a label with no size stands for."""

    @property
    def classes(self) -> list[str]:
        return list(self.summary["classes"])

    def _counted(self, verdict: int) -> Array:
        """In the order of `judged`."""
        over = self.judged.scores >= self.summary["threshold"]
        return np.asarray(over & (self.judged.verdicts[0] == verdict))

    @cached_property
    def labels(self) -> Truth:
        """The truth, with points given their squares."""
        labels = self.truth[np.arange(len(self.truth))]
        points = (boxes.sizes(labels.boxes) == 0).all(axis=1)
        scales = np.array([view.scale for view in self.views])[labels.images[points]]
        labels.boxes[points] = boxes.around(labels.boxes[points, :2], self.point_side / scales)
        return labels

    @cached_property
    def hits(self) -> Found:
        return self.found[self.judged.order[self._counted(HIT)]]

    @cached_property
    def _wrong(self) -> tuple[Found, Array]:
        """All that count as false alarms, surest first, and which of them touch a label."""
        wrong = self.found[self.judged.order[self._counted(FALSE_ALARM)]]
        as_truth = Truth(wrong.boxes, wrong.images, wrong.labels, ~wrong.counted)
        return wrong, covered(as_truth, self.labels.boxes, self.labels.images, TOUCHING, many=True)

    @property
    def likely_missing(self) -> Found:
        """Sure detections far from any label."""
        wrong, on_label = self._wrong
        return wrong[~on_label & (wrong.scores >= LIKELY)]

    @property
    def false_alarms(self) -> tuple[Found, Array]:
        """The others, and which of them touch a label."""
        wrong, on_label = self._wrong
        rows = on_label | (wrong.scores < LIKELY)
        return wrong[rows], on_label[rows]

    @cached_property
    def misses(self) -> tuple[Found, Array]:
        """Labels not found, each with the score that it got under the threshold, or 0.

        With them, why: one of REASONS.
        """
        scores, matched = np.zeros(len(self.truth)), self.judged.matches != UNMATCHED
        scores[self.judged.matches[matched]] = self.judged.scores[matched]
        missed = ~self.truth.ignored & ((scores < self.summary["threshold"]) | (scores == 0))
        rows = np.flatnonzero(missed)[np.argsort(scores[missed], kind="stable")]
        labels, wrong = self.labels[rows], self._wrong[0]
        shared = covered(labels, self.hits.boxes, self.hits.images, 0.5)
        aimed = covered(labels, wrong.boxes, wrong.images, TOUCHING, many=True)
        reasons = np.select([shared, scores[rows] > 0, aimed], REASONS[:-1], REASONS[-1])
        return Found(
            labels.boxes, labels.images, labels.labels, scores[rows], ~labels.ignored
        ), reasons
