"""Boxes drawn on imagery, as a model sees it."""

import io
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from skysift.formats.bands import COLOURS
from skysift.formats.working import View
from skysift.geometry import boxes
from skysift.schemas.values import Array, Rect

PALETTE = (
    "#ffdc00", "#00e5ff", "#ff4fd8", "#7dff4f", "#ff8a1f",
    "#b18cff", "#ffffff", "#ff4b4b", "#4f9dff", "#00ffb3",
)  # fmt: skip
ROOM_FOR_CAPTION = 24
"""Pixels of a box's width. Captions on smaller ones would hide their neighbours."""


@dataclass(frozen=True)
class Marks:
    boxes: Array
    """In source pixels."""
    colour: str
    captions: Sequence[str] = ()


def _visible(pixels: Array, bands: Sequence[str]) -> Image.Image:
    """In true colour if the model reads it, or else its first three bands, or its first."""
    shown = [0, 1, 2] if len(bands) >= 3 else [0] * 3
    if set(COLOURS[:3]) <= set(bands):
        shown = [bands.index(name) for name in COLOURS[:3]]
    return Image.fromarray(np.ascontiguousarray(pixels[..., shown]))


def draw(view: View, rect: Rect, marks: Sequence[Marks], zoom: float = 1) -> Image.Image:
    """A rectangle of working pixels, which may reach outside the image, with boxes on it."""
    inside = rect.within(view.rect)
    picture = Image.new("RGB", (rect.width, rect.height))
    corner = inside.x0 - rect.x0, inside.y0 - rect.y0
    picture.paste(_visible(view.tile(inside).pixels, view.imagery.bands), corner)
    picture = picture.resize([max(1, round(side * zoom)) for side in picture.size])
    pen, font = ImageDraw.Draw(picture), ImageFont.load_default(11)
    for mark in marks:
        placed = boxes.scaled(mark.boxes, view.scale, (-rect.x0, -rect.y0)) * zoom
        seen = ((placed[:, 2:] > 0) & (placed[:, :2] < picture.size)).all(axis=1)
        for row in np.flatnonzero(seen).tolist():
            x0, y0, x1, _ = corners = placed[row].tolist()
            pen.rectangle(corners, outline=mark.colour, width=1 + (x1 - x0 > ROOM_FOR_CAPTION))
            if mark.captions and x1 - x0 > ROOM_FOR_CAPTION:
                at = x0, max(0, y0 - 13)
                pen.text(
                    at, mark.captions[row], mark.colour, font, stroke_width=1, stroke_fill="black"
                )
    return picture


def jpeg(picture: Image.Image) -> bytes:
    picture.save(file := io.BytesIO(), "JPEG", quality=85, subsampling=0)
    return file.getvalue()


def pieces(view: View, side: int, marked: Array) -> list[tuple[Rect, int]]:
    """The squares of an even grid that hold the centre of a box, each with how many.

    A view no longer than `side` working pixels is one piece, with boxes or without.
    """
    size = np.array(view.rect[2:])
    step = -(-size // -(-size // side))
    if (step == size).all():
        return [(view.rect, len(marked))]
    centres = np.clip(boxes.centres(marked) * view.scale, 0, size - 1)
    cells, counts = np.unique(centres // step, axis=0, return_counts=True)
    corners = np.hstack([cells * step, (cells + 1) * step]).astype(int).tolist()
    return [(Rect(*c).within(view.rect), int(n)) for c, n in zip(corners, counts, strict=True)]
