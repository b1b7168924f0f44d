"""Drawing the demo's synthetic cemetery."""

import json
from pathlib import Path

import cv2
import numpy as np
import rasterio
import shapely
from affine import Affine

from skysift.formats import georeference
from skysift.formats.probe import probe
from skysift.schemas.values import Array

METRES = 0.08
CRS = "EPSG:32631"
ORIGIN = 570_000, 4_830_000
STONES = (
    (205, 203, 198),
    (150, 150, 155),
    (72, 72, 80),
    (176, 140, 130),
    (200, 186, 160),
    (112, 118, 110),
)
PAINTS = ((190, 40, 40), (40, 70, 150), (225, 225, 228), (35, 35, 38), (150, 155, 160))
SUN = np.array([0.8, 0.6])


class Cemetery:
    def __init__(self, seed: int, side: int) -> None:
        self.rng, self.side = np.random.default_rng(seed), side
        self.taken = np.zeros((side, side), np.uint8)
        self.middle: Array = np.full(2, side / 2)
        self.tombs: list[Array] = []
        self.angle = self.rng.uniform(0, 90)
        dry = np.clip(0.4 + 0.35 * self._noise(120) + 0.15 * self._noise(20), 0, 1)[..., None]
        self.pixels = (
            np.array([84, 112, 62]) * (1 - dry) + np.array([146, 134, 100]) * dry
        ).astype(np.float32)
        self.pixels += 7 * self._noise(3)[..., None]
        self._paths()
        for _ in range(side // 330):
            self._building()
        trees = [self._claim_tree() for _ in range(side * side // 45_000)]
        self._graves()
        for centre, radius in trees:
            self._tree(centre, radius)
        light = self.rng.uniform(0.9, 1.1) * self.rng.uniform(0.96, 1.04, 3)
        blurred = cv2.GaussianBlur(self.pixels, (0, 0), 0.7) * light + self.rng.normal(
            0, 3, self.pixels.shape
        )
        self.pixels = np.clip(blurred, 1, 255).astype(np.uint8)

    def _noise(self, grain: int) -> Array:
        coarse = self.rng.normal(size=(self.side // grain + 2,) * 2).astype(np.float32)
        return np.asarray(cv2.resize(coarse, (self.side, self.side), interpolation=cv2.INTER_CUBIC))

    @staticmethod
    def _outline(centre: Array, length: float, width: float, angle: float) -> Array:
        return np.asarray(cv2.boxPoints((tuple(centre), (length, width), angle)), np.float64)

    def _mask(self, outline: Array) -> tuple[tuple[slice, slice], Array]:
        """The part of the picture round an outline, and how much of each pixel it covers."""
        low = np.clip(outline.min(axis=0) - 2, 0, self.side - 1).astype(int)
        high = np.clip(outline.max(axis=0) + 3, low + 1, self.side).astype(int)
        mask = np.zeros((high - low)[::-1], np.uint8)
        cv2.fillPoly(mask, [((outline - low - 0.5) * 16).astype(np.int32)], (255,), cv2.LINE_AA, 4)
        return (slice(low[1], high[1]), slice(low[0], high[0])), mask[..., None] / 255

    def _paint(self, outline: Array, colour: Array | tuple[int, ...], height: float = 0) -> None:
        if height:
            where, mask = self._mask(outline + SUN * height)
            self.pixels[where] *= 1 - 0.45 * mask
        where, mask = self._mask(outline)
        grain = self.rng.normal(0, 4, mask.shape)
        self.pixels[where] += (np.asarray(colour) + grain - self.pixels[where]) * mask

    def _claim(self, outline: Array, force: bool = False) -> bool:
        where, mask = self._mask(outline)
        covered = mask[..., 0] > 0
        if not force and self.taken[where][covered].any():
            return False
        self.taken[where][covered] = 1
        return True

    def _at(self, along: float, across: float) -> Array:
        cos, sin = np.cos(np.radians(self.angle)), np.sin(np.radians(self.angle))
        return np.asarray(self.middle + np.array([[cos, -sin], [sin, cos]]) @ [along, across])

    def _paths(self) -> None:
        cars = []
        for turn in (0, 90):
            for offset in np.arange(-self.side, self.side, 430) + self.rng.uniform(0, 300):
                centre = self._at(offset, 0) if turn else self._at(0, offset)
                outline = self._outline(
                    centre, 3 * self.side, self.rng.uniform(28, 50), self.angle + turn
                )
                self._paint(outline, np.array([176, 168, 150]) * self.rng.uniform(0.75, 1.05))
                self._claim(outline, force=True)
                for along in self.rng.uniform(-self.side / 2, self.side / 2, 2):
                    cars.append(
                        (
                            self._at(offset, along) if turn else self._at(along, offset),
                            self.angle + turn,
                        )
                    )
        for centre, angle in cars:
            colour = np.array(PAINTS[self.rng.integers(len(PAINTS))])
            self._paint(self._outline(centre, 52, 22, angle), colour, 6)
            self._paint(self._outline(centre, 31, 19, angle), (40, 50, 62))
            self._paint(self._outline(centre, 18, 18, angle), colour)

    def _building(self) -> None:
        centre, (length, width) = self.rng.uniform(0, self.side, 2), self.rng.uniform(55, 150, 2)
        if self._claim(outline := self._outline(centre, length, width, self.angle)):
            colour = np.array([(170, 96, 72), (104, 108, 118)][self.rng.integers(2)])
            self._paint(outline, colour, 20)
            ridge = (outline[[0, 3]] + outline[[1, 2]]) / 2
            self._paint(np.array([outline[0], ridge[0], ridge[1], outline[3]]), colour * 0.78)

    def _claim_tree(self) -> tuple[Array, float]:
        centre, radius = self.rng.uniform(0, self.side, 2), self.rng.uniform(12, 45)
        self._claim(self._outline(centre, 1.7 * radius, 1.7 * radius, self.angle), force=True)
        return centre, radius

    def _tree(self, centre: Array, radius: float) -> None:
        turn = np.linspace(0, 2 * np.pi, 18, endpoint=False)
        circle = np.column_stack([np.cos(turn), np.sin(turn)])
        green = np.array([44, 82, 40]) * self.rng.uniform(0.8, 1.3, 3)
        self._paint(
            centre + circle * radius * self.rng.uniform(0.85, 1.1, (18, 1)), green, radius * 0.6
        )
        for spot in self.rng.normal(0, radius / 2.8, (int(radius), 2)):
            self._paint(centre + spot + circle * radius / 5, green * self.rng.uniform(0.7, 1.45))

    def _graves(self) -> None:
        used = self._noise(260)
        for along in np.arange(-0.7, 0.7, 50 / self.side) * self.side:
            for across in np.arange(-0.7, 0.7, 34 / self.side) * self.side:
                centre = self._at(along, across) + self.rng.normal(0, 2.5, 2)
                x, y = centre.astype(int)
                if (
                    min(x, y) < 0
                    or max(x, y) >= self.side
                    or used[y, x] < self.rng.normal(0.2, 0.6)
                ):
                    continue
                length, width = self.rng.uniform(22, 35), self.rng.uniform(10, 21)
                angle = self.angle + self.rng.normal(0, 5)
                if not self._claim(self._outline(centre, length + 3, width + 3, angle)):
                    continue
                stone = np.array(STONES[self.rng.integers(len(STONES))]) * self.rng.uniform(
                    0.85, 1.12
                )
                self._paint(
                    outline := self._outline(centre, length, width, angle),
                    stone,
                    self.rng.uniform(1, 4),
                )
                self._paint(
                    self._outline(centre, length * 0.7, width * 0.65, angle),
                    stone * self.rng.uniform(0.75, 1.2),
                )
                head = centre + (outline[:2].mean(axis=0) - centre) * 0.75
                self._paint(
                    self._outline(head, 3, width * 0.8, angle), stone * 0.8, self.rng.uniform(2, 6)
                )
                if self.rng.random() < 0.35:
                    flowers = self._outline(centre + self.rng.normal(0, 3, 2), 4, 4, 45)
                    self._paint(flowers, self.rng.uniform(60, 240, 3))
                self.tombs.append(outline)

    def save(self, path: Path, east: float = 0) -> None:
        """A GeoTIFF, and beside it the tombs' outlines in longitude and latitude."""
        transform = Affine(METRES, 0, ORIGIN[0] + east, 0, -METRES, ORIGIN[1])
        path.parent.mkdir(parents=True, exist_ok=True)
        profile = {
            "width": self.side,
            "height": self.side,
            "count": 3,
            "dtype": "uint8",
            "tiled": True,
        }
        with rasterio.open(
            path, "w", "GTiff", crs=CRS, transform=transform, compress="deflate", **profile
        ) as out:
            out.write(self.pixels.transpose(2, 0, 1))
        shapes = georeference.shapes_to_map(
            probe(str(path)), shapely.polygons(self.tombs), georeference.WGS84
        )
        features = [
            {
                "type": "Feature",
                "properties": {"class": "tomb"},
                "geometry": shape.__geo_interface__,
            }
            for shape in shapes
        ]
        path.with_suffix(".geojson").write_text(
            json.dumps({"type": "FeatureCollection", "features": features})
        )
