"""Value types that cross folders.

Pixel coordinates are continuous: x to the right, y down, and the top left pixel covers 0..1.
*Source* pixels are those of the user's image, upright. *Working* pixels are the source resampled to
a model's scale: level 0 of its pyramid. A box is (xmin, ymin, xmax, ymax). A square is
(centre x, centre y, side).
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Self, TypeAlias

import numpy as np
import numpy.typing as npt

Array: TypeAlias = npt.NDArray[Any]
Device: TypeAlias = Literal["auto", "cpu", "cuda"]
Progress: TypeAlias = Callable[[str, float, float], None]
"""Called with the name of a step, how much of it is done, and its size."""


def no_progress(step: str, done: float, total: float) -> None:
    """A `Progress` that shows nothing."""


class Rect(NamedTuple):
    """Whole pixels: columns x0..x1 and rows y0..y1, the ends excluded."""

    x0: int
    y0: int
    x1: int
    y1: int

    @property
    def width(self) -> int:
        return self.x1 - self.x0

    @property
    def height(self) -> int:
        return self.y1 - self.y0

    @property
    def empty(self) -> bool:
        return self.x1 <= self.x0 or self.y1 <= self.y0

    @property
    def slices(self) -> tuple[slice, slice]:
        return slice(self.y0, self.y1), slice(self.x0, self.x1)

    def grow(self, margin: int) -> "Rect":
        return Rect(self.x0 - margin, self.y0 - margin, self.x1 + margin, self.y1 + margin)

    def shift(self, dx: int, dy: int) -> "Rect":
        return Rect(self.x0 + dx, self.y0 + dy, self.x1 + dx, self.y1 + dy)

    def within(self, other: "Rect") -> "Rect":
        (ax0, ay0, ax1, ay1), (bx0, by0, bx1, by1) = self, other
        return Rect(max(ax0, bx0), max(ay0, by0), min(ax1, bx1), min(ay1, by1))

    def holds(self, xy: Array) -> Array:
        """Which of the points (N, 2) lie inside."""
        return np.asarray(((xy >= self[:2]) & (xy < self[2:])).all(axis=1))


@dataclass
class Rows:
    """A table whose fields are arrays of one length."""

    def __len__(self) -> int:
        return len(next(iter(vars(self).values())))

    def __getitem__(self, rows: Array | slice) -> Self:
        columns = vars(self).values()
        if isinstance(rows, slice):
            return type(self)(*[column[rows] for column in columns])
        # Several times faster than indexing each column.
        index = np.flatnonzero(rows) if rows.dtype == bool else rows
        return type(self)(*[column.take(index, axis=0) for column in columns])

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        """The rows of one or more tables."""
        if len(parts) == 1:
            return parts[0]
        return cls(*map(np.concatenate, zip(*(vars(part).values() for part in parts), strict=True)))


@dataclass
class Detections(Rows):
    """Objects found in one image."""

    boxes: Array
    """(N, 4) float64, in source pixels."""
    scores: Array
    """(N,) calibrated probabilities."""
    labels: Array
    """(N,) indexes into the model's classes."""

    @classmethod
    def none(cls) -> "Detections":
        return cls(np.zeros((0, 4)), np.zeros(0, np.float32), np.zeros(0, np.int64))


@dataclass
class Objects(Rows):
    """The labelled objects of one image, in source pixels. A point is a box of no size."""

    boxes: Array
    names: Array
    ignored: Array
    """Crowds and "difficult" objects: neither to be found nor background."""
    geometry: Array
    """Each label's own shapely geometry."""

    @property
    def points(self) -> Array:
        return np.asarray((self.boxes[:, :2] == self.boxes[:, 2:]).all(axis=1))

    @classmethod
    def none(cls) -> "Objects":
        return cls(np.zeros((0, 4)), np.zeros(0, object), np.zeros(0, bool), np.zeros(0, object))


@dataclass(frozen=True)
class Image:
    """What is known of an image without decoding it."""

    path: str
    name: str
    """Its name in results: the shortest tail of the path that tells it from the other inputs."""
    width: int
    height: int
    dtype: str
    bands: tuple[str, ...]
    """The name of each band in file order. "alpha" is a mask, not data."""
    codec: str
    """"jpeg" or "png" for a photo that is decoded whole, otherwise GDAL's name for the format."""
    orientation: int = 1
    """The EXIF orientation. Width and height are those after it is applied."""
    transform: tuple[float, ...] | None = None
    """Pixel to map coordinates: x = a col + b row + c, y = d col + e row + f."""
    crs: str | None = None
    resolution: tuple[float, float] | None = None
    """Metres on the ground along a row and down a column of one pixel."""
    values: tuple[float, float] | None = None
    """The median and nearly the greatest of a sample of its data. None for bytes or no data."""
    striped: bool = False
    """Whether reading any pixel decodes its whole row."""
    row_group: int | None = None
    """For a scene in a store: which row group of the Parquet file at `path` holds it."""

    @property
    def rect(self) -> Rect:
        return Rect(0, 0, self.width, self.height)

    @property
    def is_photo(self) -> bool:
        return self.codec in ("jpeg", "png")


@dataclass
class LabelledImage:
    image: Image
    objects: Objects
    area: Any = None
    """The part that was labelled, as a shapely geometry in source pixels. None is all of it."""


@dataclass(frozen=True)
class Part:
    """A file's place in a source."""

    image: Image
    rect: Rect
    aligned: bool = True
    """Whether its pixels lie on the source's grid. If not, they are warped onto it."""


@dataclass(frozen=True)
class Source:
    """What is scanned as one image: a file, adjoining files, or the scenes of a stored raster."""

    grid: Image
    parts: tuple[Part, ...]
    """Where parts overlap, the first that has data there is read."""

    @property
    def files(self) -> tuple[Part, ...]:
        """The images that results name: its parts, unless those are the scenes of one image."""
        stored = self.parts[0].image.row_group is not None
        return (Part(self.grid, self.grid.rect),) if stored else self.parts

    @classmethod
    def of(cls, image: Image) -> "Source":
        return cls(image, (Part(image, image.rect),))
