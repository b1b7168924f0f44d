"""Which bands a model reads, and how their values become bytes."""

from collections.abc import Sequence

import numpy as np

from skysift.schemas.errors import InputError
from skysift.schemas.manifest import Imagery
from skysift.schemas.values import Array, Image

ALPHA = "alpha"
COLOURS = ("red", "green", "blue", "nir")


def default_names(count: int) -> tuple[str, ...]:
    """What bands are taken to be when the file does not say."""
    if count == 1:
        return ("gray",)
    named = COLOURS if count >= 3 else ()
    return tuple(named[i] if i < len(named) else f"band{i + 1}" for i in range(count))


def data_bands(image: Image) -> list[int]:
    return [i for i, name in enumerate(image.bands) if name != ALPHA]


def choose(image: Image, wanted: Sequence[str | int]) -> list[int]:
    """Indexes from 0 of bands given by name or by number from 1."""
    indexes = []
    for band in (str(band).strip().lower() for band in wanted):
        if band.isdecimal() and 1 <= int(band) <= len(image.bands):
            indexes.append(int(band) - 1)
        elif band in image.bands:
            indexes.append(image.bands.index(band))
        else:
            raise InputError(
                f"{image.path} has no band {band}: it has {', '.join(image.bands)}, and "
                f"{', '.join(map(str, wanted))} are needed. --bands says which to read."
            )
    return indexes


def pick(pixels: Array, bands: list[int]) -> Array:
    return pixels if bands == list(range(pixels.shape[2])) else pixels[..., bands]


def with_data(pixels: Array, nodata: float | None) -> Array:
    """Which pixels (..., bands) are data: finite, and not the nodata value in every band."""
    planes = np.moveaxis(pixels, -1, 0)
    valid = np.full(planes.shape[1:], nodata is None)
    if nodata is not None:
        for plane in planes:
            valid |= plane != nodata
    if pixels.dtype.kind == "f":
        for plane in planes:
            valid &= np.isfinite(plane)
    return valid


def to_bytes(pixels: Array, valid: Array | None, imagery: Imagery) -> Array:
    """The model's fixed stretch of (H, W, bands), with nodata black."""
    low, high = np.array(imagery.low, np.float32), np.array(imagery.high, np.float32)
    if pixels.dtype != np.uint8 or low.any() or (high != 255).any():
        with np.errstate(invalid="ignore", over="ignore"):  # NaN and huge nodata are blacked below
            stretched = (pixels - low).astype(np.float32, copy=False) * (255 / (high - low)) + 0.5
            pixels = np.clip(stretched, 0, 255, out=stretched).astype(np.uint8)
    return pixels if valid is None else pixels * valid[..., None]


def check_values(image: Image, imagery: Imagery) -> None:
    """Refuse an image whose values are on another scale than those the model learned from."""
    low, high = min(imagery.low), max(imagery.high)
    if image.dtype == "uint8":
        fits, seen = imagery.dtype == "uint8" or 64 <= high <= 320, "0 to 255"
    elif image.values is None:
        return
    else:
        median, peak = image.values
        # Dark water and bright cloud are ordinary in imagery of the model's own type.
        slack = 4 if image.dtype == imagery.dtype else 1
        span = high - low
        fits = median <= high + span * (slack - 1) and peak >= min(low, 0) + span / (16 * slack)
        fits &= imagery.dtype != "uint8" or peak <= 255
        seen = f"up to about {peak:.4g}"
    if not fits:
        raise InputError(
            f"{image.path} has another value range ({image.dtype}, {seen}) than the model was "
            f"trained on ({imagery.dtype}, {low:.4g} to {high:.4g}). "
            "Rescale it, or train on its kind."
        )
