"""A stored scene as a model sees it: pixels, labels and usable ground, in working pixels."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
import shapely

from skysift.formats.store import Scene
from skysift.formats.working import View
from skysift.geometry import boxes
from skysift.geometry.tiles import Tile
from skysift.schemas.manifest import Manifest
from skysift.schemas.values import Array, Objects, Source

ZONE_CELL = 4
"""The side of a cell of the zone map, in working pixels."""
UNUSED, TRAINING, VALIDATION = 0, 1, 2


@dataclass(frozen=True)
class WorkingScene:
    scene: Scene
    view: View
    objects: Objects
    """Those that touch the scene, with points given their box."""
    held_out: Any = None
    """The part kept for validation: a shapely geometry in the image's pixels."""
    background: bool = False
    """Whether the user vouched that it holds no objects."""

    @classmethod
    def of(
        cls,
        scene: Scene,
        objects: Objects,
        manifest: Manifest,
        bands: Sequence[str | int] = (),
        held_out: Any = None,
    ) -> "WorkingScene":
        view = View.of(Source.of(scene.stored), manifest.imagery, bands)
        corners, window = objects.boxes, scene.window
        near = objects[
            np.flatnonzero(
                ((corners[:, 2:] >= window[:2]) & (corners[:, :2] <= window[2:])).all(axis=1)
            )
        ]
        points = near.points
        near.boxes = boxes.scaled(near.boxes - window[:2] * 2, view.scale)
        near.boxes[points] = boxes.around(near.boxes[points, :2], manifest.object_size)
        return cls(scene, view, near, held_out, not len(objects))

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.view.rect.height, self.view.rect.width, len(self.view.bands)

    @property
    def wholly_held_out(self) -> bool:
        return self.held_out is not None and self.held_out.covers(shapely.box(*self.scene.core))

    def to_image(self, xy: Array) -> Array:
        """Points from the scene's working pixels to the image's source pixels."""
        return np.asarray(xy / self.view.scale + self.scene.window[:2])

    def zones(self, tile: Tile) -> Array:
        """What each cell is for. UNUSED is nodata, another scene's, or ground nobody labelled."""
        rows, columns = (-(-side // ZONE_CELL) for side in self.shape[:2])
        last = np.subtract(self.scene.window[2:], 0.5)
        x, y = (
            np.minimum(self.to_image((np.arange(n)[:, None] + 0.5) * ZONE_CELL), last)[:, axis]
            for axis, n in enumerate((columns, rows))
        )
        core = self.scene.core
        usable = ((y >= core.y0) & (y < core.y1))[:, None] & (x >= core.x0) & (x < core.x1)
        if tile.valid is not None:
            coarse = cv2.resize(
                tile.valid.view(np.uint8), (columns, rows), interpolation=cv2.INTER_AREA
            )
            usable &= coarse > 0

        def inside(area: Any) -> Array:
            if area.covers(shapely.box(*core)):
                return np.ones_like(usable)
            return np.asarray(shapely.intersects_xy(area, x, y[:, None]))

        if self.scene.area is not None:
            usable &= inside(self.scene.area)
        zones = usable.astype(np.uint8)
        if self.held_out is not None:
            zones[usable & inside(self.held_out)] = VALIDATION
        return zones
