"""Between an image's pixels, its map coordinates, longitude and latitude, and true metres."""

import math
from functools import lru_cache
from typing import Any

import numpy as np
import pyproj
import shapely

from skysift.schemas.errors import InputError
from skysift.schemas.values import Array, Image

WGS84 = "EPSG:4326"
FAR_OFF = 1e15
"""Stands for a point that a CRS cannot hold. Infinity would make its polygon an error."""
GLOBE = pyproj.Geod(ellps="WGS84")


@lru_cache(256)
def _transformer(source: str, target: str) -> pyproj.Transformer:
    return pyproj.Transformer.from_crs(source, target, always_xy=True)


@lru_cache(256)
def on_earth(crs: str) -> bool:
    """False for a local site grid, which cannot be taken to longitude and latitude."""
    try:
        _transformer(crs, WGS84)
    except pyproj.exceptions.ProjError:
        return False
    return True


def crs_name(crs: str) -> str:
    parsed = pyproj.CRS(crs)
    return ":".join(parsed.to_authority() or [parsed.name])


def reproject(xy: Array, source: str | None, target: str | None) -> Array:
    """Points (N, 2) in another CRS. None on either side means that both are the same."""
    if source is None or target is None or source == target or not len(xy):
        return xy
    # pyproj takes an array of one element for a scalar, and NumPy warns of that.
    x, y = xy.T.tolist() if len(xy) == 1 else xy.T
    moved = np.column_stack(_transformer(source, target).transform(x, y))
    return np.asarray(np.nan_to_num(moved, nan=FAR_OFF, posinf=FAR_OFF, neginf=FAR_OFF))


def _matrix(image: Image) -> Array:
    assert image.transform is not None
    return np.reshape(image.transform, (2, 3))


def to_map(image: Image, xy: Array, crs: str | None = None) -> Array:
    """Pixel positions (N, 2) in `crs`, by default the image's own."""
    matrix = _matrix(image)
    return reproject(xy @ matrix[:, :2].T + matrix[:, 2], image.crs, crs)


def to_pixels(image: Image, xy: Array, crs: str | None = None) -> Array:
    matrix = _matrix(image)
    offsets = reproject(xy, crs, image.crs) - matrix[:, 2]
    return np.asarray(offsets @ np.linalg.inv(matrix[:, :2]).T)


def corners(boxes: Array) -> Array:
    """(4N, 2): round each box from its top left, anticlockwise as the image is shown."""
    return boxes[:, (0, 1, 0, 3, 2, 3, 2, 1)].reshape(-1, 2)


def shapes_to_map(image: Image, shapes: Any, crs: str | None = None) -> Any:
    return shapely.transform(shapes, lambda xy: to_map(image, xy, crs))


def shapes_to_pixels(image: Image, shapes: Any, crs: str | None = None) -> Any:
    return shapely.transform(shapes, lambda xy: to_pixels(image, xy, crs))


def footprint(image: Image, crs: str | None = None) -> Any:
    """The image's outline as a polygon in `crs`."""
    outline = shapely.segmentize(shapely.box(*image.rect), max(image.width, image.height) / 8)
    return shapes_to_map(image, outline, crs)


def metres(start: Array, end: Array) -> Array:
    """Distances over the ground between (N, 2) longitudes and latitudes."""
    return np.array(GLOBE.inv(*start.T.tolist(), *end.T.tolist())[2])


def ground_resolution(image: Image) -> tuple[float, float] | None:
    """True metres along a pixel's two sides, at the image's centre."""
    if image.crs is None:
        return None
    centre = np.array([image.width / 2, image.height / 2])
    points = to_map(image, centre + np.array([[0, 0], [1, 0], [0, 1]]), WGS84)
    across, down = metres(points[[0, 0]], points[1:])
    return (float(across), float(down)) if across > 0 and down > 0 else None


def pixels_of(length: str, resolution: float | None, option: str) -> float:
    """A length as the user gives it, "12" for pixels or "7.5m", in pixels."""
    text = length.strip().lower().removesuffix("px")
    try:
        value = float(text.removesuffix("m"))
    except ValueError:
        value = math.nan
    if not 0 < value < math.inf:
        raise InputError(f"{option} takes pixels, like 12, or metres, like 7.5m; not {length}.")
    if not text.endswith("m"):
        return value
    if resolution is None:
        raise InputError(f"{option} is in metres, but the images do not say how large a pixel is.")
    return value / resolution
