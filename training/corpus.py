"""Every training scene at working scale, in one file that the system pages in as it is read."""

import tempfile
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np

from skysift.evaluation.metrics import ANY_CLASS, Truth
from skysift.formats.scenes import TRAINING, UNUSED, VALIDATION, ZONE_CELL, WorkingScene
from skysift.geometry.boxes import centres
from skysift.geometry.pyramid import Pyramids
from skysift.geometry.suppression import repeats
from skysift.geometry.tiles import Tile
from skysift.runtime.detector import cores
from skysift.schemas.manifest import Manifest
from skysift.schemas.values import Array, Progress

VALIDATION_OBJECTS = 1500
VALIDATION_PIXELS = 100_000_000
"""Validation scenes are also seen turned, up to four ways, while they are short of both."""


def _turned(pixels: Array, way: int) -> Array:
    """Ways 1 and 3 swap the axes; ways 2 and 3 then reverse both."""
    pixels = pixels.swapaxes(0, 1) if way & 1 else pixels
    return pixels[::-1, ::-1] if way & 2 else pixels


def _turned_boxes(boxes: Array, shape: tuple[int, ...], way: int) -> Array:
    """`shape` is that of the turned image."""
    boxes = boxes[:, (1, 0, 3, 2)] if way & 1 else boxes
    return np.asarray(shape[1::-1] * 2 - boxes[:, (2, 3, 0, 1)]) if way & 2 else boxes


def _on_disk(shape: tuple[int, int], folder: str) -> Array:
    with tempfile.TemporaryFile(dir=folder) as file:
        # Written out, since a full disk under a sparse map kills the process with no message.
        for start in range(0, size := shape[0] * shape[1], 1 << 24):
            file.write(bytes(min(1 << 24, size - start)))
        file.flush()
        return np.asarray(np.memmap(file, np.uint8, "r+", shape=shape))


@dataclass
class Corpus:
    pyramids: Pyramids
    zones: Pyramids
    truth: Truth
    """Sorted by scene. An object that two scenes show is in both."""
    starts: Array
    """Where each scene's rows of `truth` begin, and where the last ends."""
    areas: Array
    """(scenes, 3): zone cells that are unused, for training and for validation."""
    views: int
    """How many ways the validation scenes are seen."""

    @classmethod
    def build(
        cls,
        scenes: Sequence[WorkingScene],
        manifest: Manifest,
        most_views: int,
        folder: str,
        progress: Progress,
    ) -> "Corpus":
        held = [scene for scene in scenes if scene.held_out is not None]
        objects = max(1, sum(len(scene.objects) for scene in held))
        pixels = max(1, sum(scene.shape[0] * scene.shape[1] for scene in held))
        views = int(
            np.clip(
                min(-(-VALIDATION_OBJECTS // objects), VALIDATION_PIXELS // pixels), 1, most_views
            )
        )
        ways = [(s, way) for s in scenes for way in range(1 if s.held_out is None else views)]
        shapes = [(s.shape[way & 1], s.shape[1 - (way & 1)], s.shape[2]) for s, way in ways]
        zones: list[Array] = []

        def decode(scene: WorkingScene) -> tuple[Array, Array]:
            tile = scene.view.tile()
            return tile.pixels, scene.zones(tile)

        def images() -> Iterator[Array]:
            with ThreadPoolExecutor(cores()) as pool:
                for start in range(0, len(scenes), 2 * cores()):
                    progress("Decoding scenes", start, len(scenes))
                    some = scenes[start : start + 2 * cores()]
                    for scene, (image, zone) in zip(some, pool.map(decode, some), strict=True):
                        for way in range(1 if scene.held_out is None else views):
                            shown = np.where(zone == VALIDATION, zone, UNUSED) if way else zone
                            zones.append(_turned(shown, way)[..., None])
                            yield _turned(image, way)
            progress("Decoding scenes", len(scenes), len(scenes))

        pyramids = Pyramids.build(
            shapes, images(), manifest.scan.depth, lambda s: _on_disk(s, folder)
        )
        numbers = {name: number for number, name in enumerate(manifest.classes)}
        truth = Truth.join(
            [
                Truth(
                    _turned_boxes(scene.objects.boxes, shape, way),
                    np.full(len(scene.objects), number),
                    np.array([numbers.get(n, ANY_CLASS) for n in scene.objects.names], np.int64),
                    scene.objects.ignored,
                )
                for number, ((scene, way), shape) in enumerate(zip(ways, shapes, strict=True))
            ]
        )
        starts = np.searchsorted(truth.images, np.arange(len(ways) + 1))
        areas = np.array([np.bincount(zone.ravel(), minlength=3) for zone in zones])
        return cls(pyramids, Pyramids.of(zones, 1), truth, starts, areas, views)

    def zone(self, scenes: Array, xy: Array) -> Array:
        """The zone of each point. One just off its scene counts as on the edge."""
        first, height, width = self.zones.table[scenes, 0].T
        x, y = (xy[:, :2] // ZONE_CELL).astype(np.int64).T
        at = first + np.clip(y, 0, height - 1) * width + np.clip(x, 0, width - 1)
        return np.asarray(self.zones.buffer[at, 0])

    def scenes_of(self, zone: int) -> Array:
        return np.flatnonzero(self.areas[:, zone])

    def objects_of(self, zone: int) -> Truth:
        inside = self.zone(self.truth.images, centres(self.truth.boxes)) == zone
        return self.truth[inside & ~self.truth.ignored]

    def validation_truth(self) -> Truth:
        """The labels of the validation scenes, with those of other zones ignored."""
        truth = self.truth[self.areas[self.truth.images, VALIDATION] > 0]
        truth.ignored |= self.zone(truth.images, centres(truth.boxes)) != VALIDATION
        truth.ignored |= repeats(truth.boxes, truth.ignored, truth.images)
        return truth

    def tile(self, scene: int) -> Tile:
        return Tile.whole(self.pyramids.level(scene, 0))

    def anywhere(self, count: int, zone: int, rng: np.random.Generator) -> tuple[Array, Array]:
        """Scenes and points, uniform over a zone."""
        cells = self.areas.sum(axis=1) * (self.areas[:, zone] > 0)
        tries = int(count * 1.2 * cells.sum() / self.areas[:, zone].sum()) + 16
        scenes = rng.choice(len(cells), min(tries, 50 * count), p=cells / cells.sum())
        xy = rng.random((len(scenes), 2)) * self.pyramids.table[scenes, 0, :0:-1]
        inside = np.flatnonzero(self.zone(scenes, xy) == zone)[:count]
        return scenes[inside], xy[inside]

    @property
    def training_objects(self) -> int:
        return len(self.objects_of(TRAINING))
