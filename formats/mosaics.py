"""Which georeferenced files are scanned as one image, and which file a detection belongs to."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Literal

import numpy as np
import shapely

from skysift.formats import georeference
from skysift.geometry.boxes import centres
from skysift.schemas.errors import InputError
from skysift.schemas.values import Array, Image, Part, Rect, Source

Overlaps = Literal["refuse", "mosaic", "separate"]
ON_GRID = 0.05
"""Pixels by which a corner may miss the grid."""


def _outlines(images: Sequence[Image], margin: float) -> Array:
    """Each image grown by that many pixels, in the first one's CRS."""
    boxes = np.array([image.rect for image in images], float) + np.array([-1, -1, 1, 1]) * margin
    rings = georeference.corners(boxes).reshape(-1, 4, 2)
    by_crs = defaultdict(list)
    for i, image in enumerate(images):
        rings[i] = georeference.to_map(image, rings[i])
        by_crs[image.crs].append(i)
    target = images[0].crs if len(by_crs) == 1 else georeference.WGS84
    for crs, rows in by_crs.items():
        rings[rows] = georeference.reproject(rings[rows].reshape(-1, 2), crs, target).reshape(
            -1, 4, 2
        )
    return np.asarray(shapely.polygons(rings))


def _pairs(outlines: Array) -> Array:
    pairs = shapely.STRtree(outlines).query(outlines, "intersects").T
    return np.asarray(pairs[pairs[:, 0] < pairs[:, 1]])


def _boxes_between(boxes: Array, source: Image, target: Image) -> Array:
    xy = georeference.to_map(source, georeference.corners(boxes))
    xy = georeference.to_pixels(target, xy, source.crs).reshape(-1, 4, 2)
    return np.hstack([xy.min(axis=1), xy.max(axis=1)])


def _part(image: Image, anchor: Image) -> Part:
    own = georeference.corners(np.array([image.rect], float))
    xy = georeference.to_pixels(anchor, georeference.to_map(image, own), image.crs)
    shift = np.round(xy[0] - own[0])
    if np.abs(xy - own - shift).max() < ON_GRID:
        return Part(image, image.rect.shift(*map(int, shift)))
    return Part(
        image, Rect(*map(int, np.floor(xy.min(axis=0))), *map(int, np.ceil(xy.max(axis=0)))), False
    )


def _mosaic(images: Sequence[Image]) -> Source:
    """On the grid of the first."""
    anchor = images[0]
    parts = [_part(image, anchor) for image in images]
    rects = np.array([part.rect for part in parts])
    (x0, y0), (x1, y1) = rects[:, :2].min(axis=0).tolist(), rects[:, 2:].max(axis=0).tolist()
    assert anchor.transform
    a, b, _, d, e, _ = anchor.transform
    c, f = georeference.to_map(anchor, np.array([[x0, y0]], float))[0].tolist()
    grid = replace(
        anchor, width=x1 - x0, height=y1 - y0, transform=(a, b, c, d, e, f), striped=False
    )
    grid = replace(grid, resolution=georeference.ground_resolution(grid) or anchor.resolution)
    return Source(grid, tuple(replace(part, rect=part.rect.shift(-x0, -y0)) for part in parts))


def group(images: Sequence[Image], overlaps: Overlaps) -> list[Source]:
    """Files that adjoin on one grid become one source; "mosaic" joins those that overlap too."""
    placed = [image for image in images if image.crs]
    if overlaps == "separate" or len(placed) < 2:
        return [Source.of(image) for image in images]
    from scipy.sparse import coo_array, csgraph  # slow to import

    crossing = _pairs(_outlines(placed, -0.6))
    if len(crossing) and overlaps == "refuse":
        first, second = (placed[i].name for i in crossing[0])
        raise InputError(
            f"{first} and {second} overlap on the ground ({len(crossing)} pairs of files do). Pass "
            "--mosaic if they are one survey, to find each object once, or --separate if they are "
            "different dates, to scan each alone."
        )
    touching = _pairs(_outlines(placed, 0.25))
    if overlaps == "refuse":
        touching = touching[
            np.array([_part(placed[j], placed[i]).aligned for i, j in touching], bool)
        ]
    links = coo_array((np.ones(len(touching)), touching.T), shape=(len(placed),) * 2)
    members = defaultdict(list)
    for image, component in zip(placed, csgraph.connected_components(links, False)[1], strict=True):
        members[component].append(image)
    joined = [
        _mosaic(files) if len(files) > 1 else Source.of(files[0]) for files in members.values()
    ]
    return joined + [Source.of(image) for image in images if not image.crs]


def share_out(source: Source, boxes: Array) -> Iterator[tuple[Image, Array, Array]]:
    """For each file, the rows of the boxes centred on it first, and those boxes in its pixels.

    A box on the edge between two files stays whole, so it reaches outside its own.
    """
    if len(source.files) == 1:
        yield source.files[0].image, np.arange(len(boxes)), boxes
        return
    tree = shapely.STRtree(shapely.points(centres(boxes)))
    free = np.ones(len(boxes), bool)
    for part in source.files:
        rows = np.sort(tree.query(shapely.box(*part.rect)))
        rows = rows[free[rows]]
        if part.aligned:
            own = boxes[rows] - part.rect[:2] * 2
        else:
            own = _boxes_between(boxes[rows], source.grid, part.image)
        inside = part.image.rect.holds(centres(own))
        free[rows[inside]] = False
        yield part.image, rows[inside], own[inside]
