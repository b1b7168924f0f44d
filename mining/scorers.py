"""What the miner needs of a classifier, and two ready ways to give it."""

from collections.abc import Callable, Sequence
from typing import Protocol

import numpy as np

from skysift.schemas.values import Array


class Scorer(Protocol):
    """A classifier f over scenes. A scene is an image at one scale."""

    def __len__(self) -> int:
        """How many scenes there are."""

    def lattice(self, scene: int) -> Array:
        """(height, width) booleans: the positions that may be visited."""

    def score(self, scenes: Array, x: Array, y: Array) -> Array:
        """The response at each position. It must not depend on the rest of the batch."""


class WindowScorer:
    """A function from a batch of windows to their responses, on object-free images.

    A position is the top left corner of a window.
    """

    def __init__(
        self, images: Sequence[Array], window: tuple[int, int], classify: Callable[[Array], Array]
    ) -> None:
        """`window` is (height, width); `classify` gets (N, height, width, ...) pixels."""
        self.images, self.window, self.classify = images, window, classify

    def __len__(self) -> int:
        return len(self.images)

    def lattice(self, scene: int) -> Array:
        shape = np.subtract(self.images[scene].shape[:2], self.window) + 1
        return np.ones(np.maximum(shape, 0), bool)

    def score(self, scenes: Array, x: Array, y: Array) -> Array:
        height, width = self.window
        places = zip(scenes, x, y, strict=True)
        windows = [
            self.images[s][top : top + height, left : left + width] for s, left, top in places
        ]
        return np.asarray(self.classify(np.stack(windows))).reshape(len(scenes))


class TableScorer:
    """Responses that are known already, to replay strategies on. NaN may not be visited."""

    def __init__(self, responses: Sequence[Array]) -> None:
        self.responses = responses
        self.flat = np.concatenate([table.ravel() for table in responses])
        self.starts = np.cumsum([0, *(table.size for table in responses)])
        self.widths = np.array([table.shape[1] for table in responses])

    def __len__(self) -> int:
        return len(self.responses)

    def lattice(self, scene: int) -> Array:
        return np.asarray(~np.isnan(self.responses[scene]))

    def score(self, scenes: Array, x: Array, y: Array) -> Array:
        return np.asarray(self.flat[self.starts[scenes] + y * self.widths[scenes] + x])
