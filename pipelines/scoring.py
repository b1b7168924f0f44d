"""A skysift model as the miner's `Scorer`.

The dense stage marks off, in one shared pass, what it rejects. The last net scores one window
at a time on a one-pixel lattice of each level, in what is left. It looks where the window lies, not
where earlier stages would move it: their jumps would leave the response too rough for a radius.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from skysift.formats.samples import PATCH_CONTEXT, patch_side
from skysift.formats.scenes import TRAINING, ZONE_CELL, WorkingScene
from skysift.geometry import boxes
from skysift.runtime.detector import Detector
from skysift.runtime.runner import WINDOWS, Rules, Run, Visit, Windows
from skysift.schemas.values import Array

NEAR_OBJECT = 0.25
"""Positions within this share of an object's size of its box are not visited."""
ON_OBJECT = 0.1
"""Nor is a box a sample if it shares this much of itself, or of an object, with that object."""
LAST_NET = slice(-1, None)


class ModelScorer:
    def __init__(
        self, detector: Detector, scenes: Sequence[WorkingScene], margin: float, dense: bool = True
    ) -> None:
        self.manifest, self.scenes, self.margin = detector.manifest, scenes, margin
        self.scan = self.manifest.scan
        tiles = [scene.view.tile() for scene in scenes]
        self.zones = [scene.zones(tile) for scene, tile in zip(scenes, tiles, strict=True)]
        self.run = Run(self.manifest, detector.backend, tiles, Rules(drop_duplicates=False))
        self.passed = self.run.screen() if dense else None
        self.dense_windows = int(self.run.counts[0, WINDOWS])

    def __len__(self) -> int:
        return len(self.scenes) * self.scan.levels

    def split(self, scenes: Array) -> tuple[Array, Array]:
        """From the miner's scenes to the stored scene, by its place in the shard, and the level."""
        return scenes // self.scan.levels, scenes % self.scan.levels + self.scan.first_level

    @property
    def keys(self) -> list[int]:
        return [
            16 * scene.scene.number + level for scene in self.scenes for level in self.scan.scanned
        ]

    def lattice(self, scene: int) -> Array:
        tile, level = map(int, self.split(np.array(scene)))
        height, width = (-(-side >> level) for side in self.scenes[tile].shape[:2])
        rows, columns = (
            np.minimum(((np.arange(count) + 0.5) * 2**level) // ZONE_CELL, limit - 1).astype(
                np.int64
            )
            for count, limit in zip((height, width), self.zones[tile].shape, strict=True)
        )
        free = (self.zones[tile] == TRAINING)[rows][:, columns]
        if self.passed is not None:
            stride, squares = self.scan.stride, self.passed.squares
            here = (self.passed.tiles == tile) & (squares[:, 2] == self.scan.window << level)
            x, y = (squares[here, :2] // (stride << level)).astype(np.int64).T
            cells = np.zeros((height // stride + 1, width // stride + 1), bool)
            cells[y, x] = True
            free &= cells.repeat(stride, 0).repeat(stride, 1)[:height, :width]
        labels = self.scenes[tile].objects.boxes
        near = boxes.around(boxes.centres(labels), boxes.sizes(labels) * (1 + 2 * NEAR_OBJECT))
        for x0, y0, x1, y1 in np.maximum(near / 2**level, 0).astype(np.int64).tolist():
            free[y0 : y1 + 1, x0 : x1 + 1] = False
        return np.asarray(free)

    def _follow(
        self, scenes: Array, x: Array, y: Array, features: bool
    ) -> tuple[Array, Array, Array]:
        """The log-odds, the box and, if asked, the features with which each window leaves."""
        tiles, levels = self.split(scenes)
        xy = (np.column_stack([x, y]) + 0.5) * 2.0 ** levels[:, None]
        side = self.scan.window * 2.0**levels
        found = boxes.around(xy, side[:, None] / self.manifest.nets[0].context)
        responses = np.zeros(len(xy))
        last = len(self.manifest.stages) - 1
        vectors: dict[int, Array] = {}
        # If `note` held `self`, a finished shard's pixels would wait for the cycle collector.
        fetch = self.run.backend.fetch

        def note(visit: Visit) -> None:
            responses[visit.entered.origins] = visit.log_odds
            found[visit.kept.origins] = visit.kept.boxes
            if features and visit.stage == last:
                vectors.update(zip(visit.kept.origins, fetch(visit.carry), strict=False))

        self.run.observe = note
        self.run.rules = replace(self.run.rules, exits=0 if features else None)
        self.run.follow(Windows.fresh(tiles, np.column_stack([xy, side]), found.copy()), LAST_NET)
        return responses, found, np.array([vectors[i] for i in sorted(vectors)])

    def _on_objects(self, tiles: Array, found: Array) -> Array:
        hits = np.zeros(len(found), bool)
        for tile in np.unique(tiles):
            own, labels = found[tiles == tile, None], self.scenes[tile].objects.boxes
            shared = np.minimum(own[..., 2:], labels[:, 2:]) - np.maximum(
                own[..., :2], labels[:, :2]
            )
            smaller = np.minimum(
                boxes.sizes(own[:, 0]).prod(axis=1)[:, None], boxes.sizes(labels).prod(axis=1)
            )
            hits[tiles == tile] = (np.maximum(shared, 0).prod(axis=2) > ON_OBJECT * smaller).any(
                axis=1
            )
        return hits

    def score(self, scenes: Array, x: Array, y: Array) -> Array:
        responses, found, _ = self._follow(scenes, x, y, False)
        hard = np.flatnonzero(responses >= self.margin)
        # A window that finds its way to a labelled object is right, not hard.
        responses[hard[self._on_objects(self.split(scenes[hard])[0], found[hard])]] = (
            self.margin - 1
        )
        return responses

    def describe(self, scenes: Array, x: Array, y: Array) -> tuple[Array, Array]:
        """The box that each position fires on, as centre and longer side, and its pixels."""
        found = self._follow(scenes, x, y, False)[1]
        inner = np.column_stack([boxes.centres(found), boxes.longer_sides(found)])
        squares = inner * [1, 1, self.manifest.nets[-1].context * PATCH_CONTEXT]
        pixels = self.run.levels.cut(self.split(scenes)[0], squares, patch_side(self.manifest))
        return inner, self.run.backend.fetch(pixels)

    def features(self, scenes: Array, x: Array, y: Array) -> Array:
        """What the last stage's SVMs read."""
        return self._follow(scenes, x, y, True)[2]
