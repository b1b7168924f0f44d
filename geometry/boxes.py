"""Box arithmetic. Boxes are (N, 4) corners; squares are (N, 3) centre and side."""

import numpy as np

from skysift.geometry.jit import compiled
from skysift.schemas.values import Array


def centres(boxes: Array) -> Array:
    return np.asarray((boxes[:, :2] + boxes[:, 2:]) / 2)


def sizes(boxes: Array) -> Array:
    """(N, 2) widths and heights."""
    return np.asarray(boxes[:, 2:] - boxes[:, :2])


def longer_sides(boxes: Array) -> Array:
    return np.asarray(np.maximum(boxes[:, 2] - boxes[:, 0], boxes[:, 3] - boxes[:, 1]))


def around(xy: Array, size: Array | float) -> Array:
    """Boxes centred on the points; `size` broadcasts against (N, 2)."""
    return np.hstack([xy - size / 2, xy + size / 2])


def scaled(boxes: Array, scale: tuple[float, float], shift: tuple[float, float] = (0, 0)) -> Array:
    return np.asarray(boxes * np.array(scale + scale) + np.array(shift + shift))


def clipped(boxes: Array, width: float, height: float) -> Array:
    return np.asarray(np.clip(boxes, 0, [width, height, width, height]))


def placed(relative: Array, squares: Array) -> Array:
    """Boxes given from the centre of their squares, in sides, to the squares' coordinates."""
    return np.asarray(
        (relative.reshape(-1, 2, 2) * squares[:, 2:, None] + squares[:, None, :2]).reshape(-1, 4)
    )


@compiled
def recut(boxes: Array, context: float, windows: Array) -> Array:
    """The squares in which a later net looks at the boxes.

    Each stays within 1.5 sides of the centre of the window that it came from. That bounds the
    margin that a tile needs for its detections to be those of the whole image.
    """
    squares = np.empty((len(windows), 3))
    for i in range(len(windows)):
        (x0, y0, x1, y1), (x, y, side) = boxes[i], windows[i]
        squares[i, 0] = min(max((x0 + x1) / 2, x - side / 2), x + side / 2)
        squares[i, 1] = min(max((y0 + y1) / 2, y - side / 2), y + side / 2)
        squares[i, 2] = min(max(max(x1 - x0, y1 - y0) * context, side / 8), side * 2)
    return squares


@compiled
def intersection(a: Array, b: Array) -> float:
    """The area that two single boxes share."""
    width = min(a[2], b[2]) - max(a[0], b[0])
    height = min(a[3], b[3]) - max(a[1], b[1])
    return float(width * height) if width > 0 and height > 0 else 0.0


@compiled
def area(box: Array) -> float:
    return float((box[2] - box[0]) * (box[3] - box[1]))


@compiled
def iou(a: Array, b: Array) -> float:
    """Intersection over union of two single boxes."""
    shared = intersection(a, b)
    return shared / (area(a) + area(b) - shared) if shared > 0 else 0.0
