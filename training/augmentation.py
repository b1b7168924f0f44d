"""Random changes to a crop that leave it the same kind of ground."""

import numpy as np

from skysift.geometry.jit import compiled
from skysift.schemas.values import Array

FREE_TURNS = 0.25
STRETCH = 0.08
EDGES = 0.08
HAZY, DISCOLOURED = 0.08, 0.04


def turns(count: int, share: float, rng: np.random.Generator) -> tuple[Array, Array]:
    """(N, 2, 2) matrices for `Pyramids.cut`, and which of them keep boxes upright.

    Only that share of them do anything.
    """
    upright = rng.random(count) >= FREE_TURNS
    angle = rng.integers(0, 4, count) * np.pi / 2 + np.where(
        upright, 0, rng.random(count) * np.pi / 2
    )
    cos, sin = np.cos(angle).round(12), np.sin(angle).round(12)
    matrices = np.stack([cos, -sin, sin, cos], axis=1).reshape(-1, 2, 2)
    stretch = np.exp(rng.normal(0, STRETCH / 2, count) * (rng.random(count) < 0.5))
    mirror = rng.choice([-1, 1], count)
    matrices *= np.column_stack([stretch * mirror, 1 / stretch])[:, None, :]
    matrices[still := rng.random(count) >= share] = np.eye(2)
    return matrices, upright | still


def edges(count: int, rng: np.random.Generator) -> Array:
    """(N, 3) half planes to black out, as nodata or the end of an image would.

    Each is a unit normal and its distance from the centre, in sides of the crop.
    """
    angle = np.where(rng.random(count) < 0.6, rng.integers(0, 4, count) / 4, rng.random(count))
    distance = np.where(rng.random(count) < EDGES, rng.uniform(-0.1, 0.45, count), np.inf)
    normal = np.column_stack([np.cos(2 * np.pi * angle), np.sin(2 * np.pi * angle)]).round(12)
    return np.column_stack([normal, distance])


def tones(count: int, bands: int, rng: np.random.Generator) -> Array:
    """(N, bands, 3): each band's gain on itself, gain on the mean of all bands, and offset."""
    strength = rng.choice([0.3, 1.0, 1.5], (count, 1), p=[0.3, 0.5, 0.2])
    contrast = np.exp(rng.normal(-0.03, 0.2, (count, 1)) * strength)
    hazy, discoloured = (rng.random((count, 1)) < share for share in (HAZY, DISCOLOURED))
    contrast = np.where(hazy, rng.uniform(0.3, 0.65, (count, 1)), contrast)
    tint = np.where(discoloured, 0.25, 0.05 * strength)
    gain = contrast * np.exp(rng.normal(0, 1, (count, bands)) * tint)
    saturation = np.exp(rng.normal(0, 0.25, (count, 1)) * strength)
    shift = (rng.normal(0, 16, (count, 1)) + rng.normal(0, 3, (count, bands))) * strength
    offset = shift + np.where(hazy, rng.uniform(40, 220, (count, 1)), 110) * (1 - contrast)
    return np.stack([gain * saturation, gain * (1 - saturation), offset], axis=2).astype(np.float32)


@compiled
def _recolour(crops: Array, tone: Array, edge: Array, bands: tuple[int, ...]) -> None:
    count, size = crops.shape[:2]
    pixels = size * size
    flat = crops.reshape(count, -1)
    totals, shown = np.empty(pixels, np.float32), np.empty(pixels, np.float32)
    for n in range(count):
        crop = flat[n]
        for i in range(pixels):
            total = 0
            for band in range(len(bands)):
                total += crop[i * len(bands) + band]
            totals[i], shown[i] = total, total > 0
        if edge[n, 2] < 1:
            for i in range(pixels):
                x, y = (i % size + 0.5) / size - 0.5, (i // size + 0.5) / size - 0.5
                shown[i] *= x * edge[n, 0] + y * edge[n, 1] <= edge[n, 2]
        for band in range(len(bands)):
            own, mixed, offset = tone[n, band, 0], tone[n, band, 1], tone[n, band, 2]
            mixed /= np.float32(len(bands))
            for i in range(pixels):
                at = i * len(bands) + band
                value = own * np.float32(crop[at]) + mixed * totals[i] + offset
                crop[at] = np.int32(min(max(value, np.float32(1)), np.float32(255)) * shown[i])


def recolour(crops: Array, tone: Array, edge: Array) -> None:
    """Apply `tones` and `edges` to (N, size, size, bands) bytes in place. Black stays black."""
    _recolour(crops, tone, edge, (0,) * crops.shape[3])
