"""Drawing samples more often the worse a net did on them when it last saw them."""

import numpy as np

from skysift.schemas.values import Array

DRAWS_BETWEEN_SUMS = 20


class Priorities:
    def __init__(self, odds: Array, floor: float, cap: float, memory: float) -> None:
        """A sample weighs its `odds` times `floor` plus its error, which counts up to `cap`.

        `memory` is the share of a sample's error that one more sight of it leaves in place.
        """
        self.odds, self.floor, self.cap, self.memory = odds, floor, cap, memory
        self.errors = np.full(len(odds), cap / 2)
        self.sums, self.draws = np.zeros(0), 0
        self.drawn: Array = np.zeros(0, np.int64)

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        if self.draws % DRAWS_BETWEEN_SUMS == 0:
            self.sums = np.cumsum(self.odds * (self.floor + np.minimum(self.errors, self.cap)))
        self.draws += 1
        self.drawn = np.searchsorted(self.sums, rng.random(count) * self.sums[-1])
        return np.asarray(self.drawn)

    def note(self, errors: Array) -> Array:
        """Take the errors, from 0 to 1, of the last draw off the front; return the others."""
        own, others = np.split(errors, [len(self.drawn)])
        self.errors[self.drawn] = self.memory * self.errors[self.drawn] + (1 - self.memory) * own
        return others

    @classmethod
    def of_objects(cls, odds: Array) -> "Priorities":
        return cls(odds, floor=0.1, cap=1, memory=0.75)

    @classmethod
    def of_background(cls, odds: Array) -> "Priorities":
        """Capped, since the worst of it is often objects that nobody labelled."""
        return cls(odds, floor=0.03, cap=0.5, memory=0.4)
