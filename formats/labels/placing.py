"""Putting a layer's labels on images, in their pixels."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import shapely

from skysift.formats import files, georeference
from skysift.formats.labels.layer import FRACTIONS, OWN_CRS, PIXELS, PLAIN_PIXELS, Layer
from skysift.formats.labels.references import ImageIndex
from skysift.schemas.errors import InputError
from skysift.schemas.values import Array, Image

FARTHEST = 1e12


class OffImagesError(InputError):
    """A layer's labels fall on none of the images."""


@dataclass
class Placement:
    on: dict[int, tuple[Array, Array]]
    """By image, the numbers of the labels that may be on it and their shapes in its pixels."""
    covered: set[int]
    """Images that the layer says it has looked at."""
    homeless: int = 0
    """Labels of images that were not given."""
    swapped: int = 0
    turned: int = 0


def _shapes(layer: Layer) -> tuple[Array, Array, int]:
    """Every label's geometry, which rows are 0,0,0,0, and how many boxes had corners swapped."""
    shapes = np.full(len(layer.labels), None, object)
    is_box = np.array([isinstance(label.geometry, tuple) for label in layer.labels], bool)
    shapes[~is_box] = [x.geometry for x in layer.labels if not isinstance(x.geometry, tuple)]
    corners = np.array([x.geometry for x in layer.labels if isinstance(x.geometry, tuple)], float)
    numbers = np.append(corners, shapely.get_coordinates(shapes))
    if not (sound := np.abs(numbers) < FARTHEST).all():
        raise InputError(f"{layer.path} has the coordinate {numbers[~sound][0]}, which is nowhere.")
    start, end = corners.reshape(-1, 4)[:, :2], corners.reshape(-1, 4)[:, 2:]
    shapes[is_box] = shapely.box(*np.minimum(start, end).T, *np.maximum(start, end).T)
    blank = (shapely.bounds(shapes) == 0).all(axis=1)
    return shapely.force_2d(shapes), blank, int((start > end).any(axis=1).sum())


def _upright(image: Image, shapes: Array) -> Array:
    """From the pixels as they are stored to the image as EXIF shows it."""

    def turn(xy: Array) -> Array:
        x, y = xy.T[::-1] if image.orientation >= 5 else xy.T
        x = image.width - x if image.orientation in (2, 3, 6, 7) else x
        y = image.height - y if image.orientation in (3, 4, 7, 8) else y
        return np.column_stack([x, y])

    return np.asarray(shapely.transform(shapes, turn))


def _drawn_unturned(image: Image, shapes: Array, stated: tuple[float, float] | None) -> bool:
    """Whether the labelling tool ignored EXIF: by the size it states, or by where labels lie."""
    if image.orientation < 5 or image.width == image.height or not len(shapes):
        return False
    if stated in ((image.width, image.height), (image.height, image.width)):
        return stated == (image.height, image.width)
    x, y = shapely.get_coordinates(shapely.centroid(shapely.envelope(shapes))).max(
        axis=0, initial=0
    )
    return bool((x > image.width or y > image.height) and x <= image.height and y <= image.width)


def _in_pixels(image: Image, shapes: Array, space: str) -> Array | None:
    """None if coordinates of that kind cannot be put on the image."""
    if space == FRACTIONS:
        return np.asarray(shapely.transform(shapes, lambda xy: xy * image.rect[2:]))
    if space in (PIXELS, PLAIN_PIXELS):
        if space == PIXELS or image.transform is None:
            return shapes
    elif image.transform is not None and (space == OWN_CRS or image.crs):
        crs = None if space == OWN_CRS else space
        return np.asarray(georeference.shapes_to_pixels(image, shapes, crs))
    return None


def touches(image: Image, shapes: Array) -> Array:
    bounds = shapely.bounds(shapes)
    inside = (bounds[:, 2:] >= 0) & (bounds[:, :2] <= image.rect[2:])
    return np.asarray(inside.all(axis=1))


def _try_space(
    space: str, shapes: Array, rows: dict[int, Array] | None, images: Sequence[Image]
) -> dict[int, tuple[Array, Array]]:
    """Without `rows`, each label goes to the images that lie under it on the map."""
    if rows is None:
        if space in (PIXELS, PLAIN_PIXELS, FRACTIONS):
            return {}
        tree, rows = shapely.STRtree(shapes), {}
        for i, image in enumerate(images):
            if image.transform is not None:
                under = georeference.footprint(image, None if space == OWN_CRS else space)
                rows[i] = np.sort(tree.query(under))
    placed = {i: (r, _in_pixels(images[i], shapes[r], space)) for i, r in rows.items() if len(r)}
    return {i: (r, on) for i, (r, on) in placed.items() if on is not None}


def _extent(shapes: Array) -> str:
    x0, y0, x1, y1 = shapely.total_bounds(shapes)
    return f"x {x0:.9g} to {x1:.9g}, y {y0:.9g} to {y1:.9g}"


def _nowhere(layer: Layer, shapes: Array, images: Sequence[Image]) -> OffImagesError:
    space = layer.spaces[0]
    if space not in (PIXELS, FRACTIONS):
        space = georeference.crs_name(space)
    first = images[0]
    if first.transform is None or space == FRACTIONS:
        theirs = f"{first.name} has no georeference and is {first.width}×{first.height} pixels"
    else:
        alike = [georeference.footprint(i) for i in images if i.crs == first.crs and i.transform]
        crs = georeference.crs_name(first.crs) if first.crs else "no stated CRS"
        theirs = f"the images are in {crs} ({_extent(np.array(alike))})"
    return OffImagesError(
        f"The labels in {layer.path} fall on no image: they are in {space} ({_extent(shapes)}), "
        f"and {theirs}."
    )


def _rows_by_image(
    layer: Layer, index: ImageIndex, owner: int | None
) -> tuple[dict[int, list[int]] | None, dict[int, tuple[float, float] | None]]:
    """The labels of each image that the layer names (None if none), and its stated size."""
    references = {label.image for label in layer.labels} | layer.listed.keys()
    named = sorted(filter(None, references))
    known: dict[str | None, int] = {}
    # A file named after its image is believed over a stale name inside it.
    if owner is None or len(named) > 1:
        known.update(index.resolve(named, layer.path).items())
    if owner is None and not named and layer.spaces[0] in (PIXELS, FRACTIONS):
        own = index.candidates(files.without_suffix(layer.path))
        owner = own[0] if len(own) == 1 else None
    if owner is None and not named and len(index.paths) == 1:
        owner = 0
    if owner is not None:
        known |= dict.fromkeys(references if len(named) <= 1 else [None], owner)
    if not known and (not named or layer.spaces[0] not in (PIXELS, FRACTIONS)):
        return None, {}
    rows = defaultdict(list)
    for row, label in enumerate(layer.labels):
        if label.image in known:
            rows[known[label.image]].append(row)
    return rows, {known[name]: size for name, size in layer.listed.items() if name in known}


def place(layer: Layer, images: Sequence[Image], index: ImageIndex, owner: int | None) -> Placement:
    """`owner` is the image that the file is named after, if any."""
    shapes, blank, swapped = _shapes(layer)
    lists, stated = _rows_by_image(layer, index, owner)
    rows = None if lists is None else {i: np.array(r)[~blank[r]] for i, r in lists.items()}
    result = Placement({}, set(stated) | {i for i, r in (lists or {}).items() if blank[r].any()})
    result.swapped = swapped
    result.homeless = 0 if lists is None else len(shapes) - sum(map(len, lists.values()))
    if blank.all() or (rows is not None and not any(map(len, rows.values()))):
        return result

    most = 0
    for space in layer.spaces:
        bounds = shapely.total_bounds(shapes)
        # Degrees taken for pixels would all land in one of them.
        squeezed = len(layer.spaces) > 1 and 0 < max(bounds[2:] - bounds[:2]) < 1
        if squeezed and space in (PIXELS, PLAIN_PIXELS):
            continue
        on, turned = _try_space(space, shapes, rows, images), 0
        for i, (numbers, found) in on.items():
            if space == PIXELS and _drawn_unturned(images[i], found, stated.get(i)):
                on[i], turned = (numbers, _upright(images[i], found)), turned + len(numbers)
        if (landed := sum(touches(images[i], found).sum() for i, (_, found) in on.items())) > most:
            most, result.on, result.turned = landed, on, turned
        if most == (~blank).sum() - result.homeless:
            break
    if not most:
        if rows is None and layer.spaces[0] in (PIXELS, FRACTIONS) and not images[0].transform:
            raise InputError(f"{layer.path} does not say which image each label is on.")
        raise _nowhere(layer, shapes, [images[i] for i in rows] if rows else images)
    if rows is None:
        result.homeless = len(shapes) - len(
            np.unique(np.hstack([r for r, _ in result.on.values()]))
        )
    return result
