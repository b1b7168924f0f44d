"""Resampling whose result at a pixel does not depend on the window that was asked for."""

import math

import cv2
import numpy as np

from skysift.geometry.jit import compiled
from skysift.schemas.values import Array, Rect


def shrink(pixels: Array, factor: int) -> Array:
    """The mean of each factor × factor block of (H, W, bands); the edge repeats to fill blocks."""
    if factor == 1:
        return pixels
    height, width, bands = pixels.shape
    if height % factor or width % factor:
        pixels = np.pad(pixels, ((0, -height % factor), (0, -width % factor), (0, 0)), "edge")
    size = pixels.shape[1] // factor, pixels.shape[0] // factor
    parts = [  # OpenCV takes four bands at most
        cv2.resize(pixels[..., band : band + 4], size, interpolation=cv2.INTER_AREA)
        for band in range(0, bands, 4)
    ]
    return np.atleast_3d(parts[0]) if len(parts) == 1 else np.dstack(parts)


def shrink_mask(valid: Array, factor: int) -> Array:
    return shrink(valid[..., None] * np.uint8(255), factor)[..., 0] > 127


def footprint(rect: Rect, scale: tuple[float, float]) -> Rect:
    """The input pixels that `resample` reads to make `rect`."""
    if scale == (1, 1):
        return rect
    sx, sy = scale
    inner = (rect.x0 / sx, rect.y0 / sy, rect.x1 / sx, rect.y1 / sy)
    return Rect(*map(math.floor, inner)).grow(math.ceil(1 / min(sx, sy)) + 2)


def _taps(start: int, stop: int, scale: float, first: int, count: int) -> tuple[Array, Array]:
    """Input indexes and weights of each output pixel: the input that a box around it covers."""
    width = max(1.0, 1 / scale)
    left = (np.arange(start, stop) + 0.5) / scale - width / 2
    index = np.floor(left)[:, None] + np.arange(math.ceil(width) + 1)
    cover = np.minimum(index + 1, left[:, None] + width) - np.maximum(index, left[:, None])
    weights = (np.maximum(cover, 0) / width).astype(np.float32)
    return np.clip(index - first, 0, count - 1).astype(np.int64), weights


@compiled
def _filter(pixels: Array, ys: Array, y_weights: Array, xs: Array, x_weights: Array) -> Array:
    bands = pixels.shape[2]
    rows = pixels.reshape(len(pixels), -1)
    out = np.empty((len(ys), len(xs), bands), np.uint8)
    line = np.empty(rows.shape[1], np.float32)
    for y in range(len(ys)):
        line[:] = 0
        for k in range(ys.shape[1]):
            row, weight = rows[ys[y, k]], y_weights[y, k]
            for i in range(len(line)):
                line[i] += weight * row[i]
        for x in range(len(xs)):
            for band in range(bands):
                total = np.float32(0.5)
                for k in range(xs.shape[1]):
                    total += x_weights[x, k] * line[np.uint64(xs[x, k] * bands + band)]
                out[y, x, band] = np.uint8(total)
    return out


def resample(pixels: Array, held: Rect, rect: Rect, scale: tuple[float, float]) -> Array:
    """`rect` of an image scaled by (x, y), from `pixels`: the bytes of the part `held`."""
    if scale == (1, 1):
        return pixels[rect.shift(-held.x0, -held.y0).slices]
    return _filter(
        np.ascontiguousarray(pixels),
        *_taps(rect.y0, rect.y1, scale[1], held.y0, held.height),
        *_taps(rect.x0, rect.x1, scale[0], held.x0, held.width),
    )
