"""Boxes drawn on imagery."""

import cv2
import numpy as np

from skysift.schemas.values import Array

YELLOW = (255, 220, 0)


def draw_boxes(pixels: Array, boxes: Array, colour: tuple[int, int, int] = YELLOW) -> Array:
    """A copy of (height, width, 3) RGB bytes with the boxes outlined."""
    picture = np.array(pixels, order="C")
    for x0, y0, x1, y1 in boxes.round().astype(int).tolist():
        cv2.rectangle(picture, (x0, y0), (x1, y1), colour, max(1, max(picture.shape) // 1000))
    return picture
