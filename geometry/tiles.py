"""Tiles of a working image, and the lattice of windows on them.

The window in column i of level l is centred at (i + 0.5) * stride * 2**l working pixels from the
image's corner, whatever the tiling. A tile owns the windows centred in its core.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from skysift.geometry.boxes import centres, sizes
from skysift.schemas.manifest import Scan
from skysift.schemas.values import Array, Rect

MIDDLE = (np.mgrid[:5, :5].reshape(2, -1).T - 2) / 15
"""Points spread over the middle third of a box, as shares of its sides from its centre."""


@dataclass
class Tile:
    pixels: Array
    """(height, width, bands) bytes of `rect`."""
    rect: Rect
    core: Rect
    valid: Array | None = None
    """(height, width), False on nodata. None when all is data."""

    @classmethod
    def whole(cls, pixels: Array) -> "Tile":
        rect = Rect(0, 0, pixels.shape[1], pixels.shape[0])
        return cls(pixels, rect, rect)

    def has_data(self, xy: Array) -> Array:
        """Which points (N, 2) of the working image lie on this tile's data."""
        inside = self.rect.holds(xy)
        if self.valid is not None:
            x, y = (xy[inside] - self.rect[:2]).astype(np.int64).T
            inside[inside] = self.valid[y, x]
        return inside

    def shows(self, boxes: Array) -> Array:
        """Which boxes have data at their centre, and in more than two thirds of their middle.

        The nets learn straight edges only, and may take corners of nodata for an object.
        """
        points = centres(boxes)[:, None] + sizes(boxes)[:, None] * MIDDLE
        data = self.has_data(points.reshape(-1, 2)).reshape(-1, len(MIDDLE))
        return np.asarray(data[:, len(MIDDLE) // 2] & (data.mean(axis=1) > 2 / 3))


def split(rect: Rect, width: int, height: int) -> Iterator[Rect]:
    """Pieces of at most that size, row by row."""
    for y in range(rect.y0, rect.y1, height):
        for x in range(rect.x0, rect.x1, width):
            yield Rect(x, y, min(x + width, rect.x1), min(y + height, rect.y1))


def split_evenly(rect: Rect, side: int) -> Iterator[Rect]:
    """Pieces of nearly one size, none longer than `side`."""
    if max(rect.width, rect.height) <= side:
        return iter([rect])
    width, height = (math.ceil(n / math.ceil(n / side)) for n in (rect.width, rect.height))
    return split(rect, width, height)


def halo(scan: Scan) -> int:
    """The margin round a core that holds every pixel its windows read, cut again or not."""
    unit = 1 << (scan.depth - 1)
    reach = 1.5 * (scan.window << scan.scanned[-1])
    return (math.ceil(reach / unit) + 1) * unit


def lattice(scan: Scan, level: int, core: Rect) -> Rect:
    """Columns and rows of the windows that a core owns. Its corner lies on `scan.cell`."""
    step = scan.stride << level
    return Rect(core.x0 // step, core.y0 // step, -(-core.x1 // step), -(-core.y1 // step))


def pixels_under(scan: Scan, windows: Rect) -> Rect:
    """The pixels of their level that a block of windows covers."""
    return Rect(*(edge * scan.stride for edge in windows)).grow((scan.window - scan.stride) // 2)


def window_squares(scan: Scan, level: int, windows: Rect, index: Array) -> Array:
    """Squares, in working pixels, of the windows with these row-major indexes in a block."""
    squares = np.empty((len(index), 3))
    row, column = np.divmod(index, windows.width)
    squares[:, 0] = (column + (windows.x0 + 0.5)) * (scan.stride << level)
    squares[:, 1] = (row + (windows.y0 + 0.5)) * (scan.stride << level)
    squares[:, 2] = scan.window << level
    return squares


def cells(scan: Scan, images: Array, windows: Array) -> Array:
    """A number for the cell that each window is centred in. No cell spans two tiles."""
    column, row = (windows[:, :2] // scan.cell).astype(np.int64).T
    return np.asarray((images << 40) + (row << 20) + column)
