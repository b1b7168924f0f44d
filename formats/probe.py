"""Learning what an image is (size, bands, place on the ground) without decoding all of it."""

import io
import re
from collections.abc import Callable
from dataclasses import replace
from typing import IO, Any

import numpy as np
from PIL import ExifTags, JpegImagePlugin, PngImagePlugin
from rasterio.enums import ColorInterp

from skysift.formats import files, georeference
from skysift.formats.bands import ALPHA, default_names, with_data
from skysift.formats.gdal import open_raster
from skysift.schemas import limits
from skysift.schemas.errors import InputError, LimitError, first_line
from skysift.schemas.values import Array, Image

SIGNATURES = {b"\xff\xd8\xff": "jpeg", b"\x89PN": "png"}
JPEG_WORLD_FILES = (".jgw", ".JGW", ".jpgw", ".jpegw", ".wld", ".WLD")
KNOWN_BANDS = {"red": "red", "green": "green", "blue": "blue", "nir": "nir", "nearinfrared": "nir"}
SAMPLE_SIDE = 96


def probe(
    path: str,
    name: str | None = None,
    data: bytes | None = None,
    resolution: float | None = None,
    exists: Callable[[str], bool] = files.exists,
) -> Image:
    """Describe the image at `path`, or in `data`. `resolution` serves one that states none.

    `exists` is asked whether it has a world file.
    """
    name = name or files.name(path)
    with files.open_file(path) if data is None else io.BytesIO(data) as file:
        codec = SIGNATURES.get(head := file.read(3))
        if not head:
            raise InputError(f"{path} is empty.")
        image = _photo(path, name, codec, file) if codec else None
    if image is None or codec == "png" or (data is None and _has_world_file(path, exists)):
        with open_raster(path, data) as dataset:
            raster = _raster(path, name, dataset)
        if image is None:
            image = raster
        elif raster.transform is None:
            image = replace(image, dtype=raster.dtype, bands=raster.bands, values=raster.values)
        else:  # a world file places the pixels as they are stored, whatever EXIF says
            image = replace(raster, codec=image.codec)
    if image.resolution is None and resolution:
        image = replace(image, resolution=(resolution, resolution))
    return image


def _has_world_file(path: str, exists: Callable[[str], bool]) -> bool:
    stem = files.without_suffix(path)
    return any(map(exists, [f"{path}.aux.xml", *(stem + end for end in JPEG_WORLD_FILES)]))


def _check_decoded(path: str, what: str, width: int, height: int, depth: int) -> None:
    if width * height * depth > limits.DECODED_BYTES:
        raise LimitError(
            f"{path}: {what} of {width}×{height} pixels decodes to more than the limit of "
            f"{limits.DECODED_BYTES >> 20} MiB. Convert it to a tiled GeoTIFF."
        )


def _photo(path: str, name: str, codec: str, file: IO[bytes]) -> Image:
    file.seek(0)
    kind = JpegImagePlugin.JpegImageFile if codec == "jpeg" else PngImagePlugin.PngImageFile
    try:
        photo = kind(file)
        # Asked for EXIF that is not in its header, a PNG would decode itself.
        exif = photo.getexif() if "exif" in photo.info else None
    except (SyntaxError, OSError, ValueError) as error:
        raise InputError(f"{path} is damaged: {first_line(error)}") from error
    _check_decoded(path, "a photo", *photo.size, 4)
    orientation = exif.get(ExifTags.Base.Orientation, 1) if exif else 1
    orientation = orientation if orientation in range(1, 9) else 1
    width, height = photo.size[::-1] if orientation >= 5 else photo.size
    bands = default_names(1 if photo.mode == "L" else 3)
    return Image(path, name, width, height, "uint8", bands, codec, orientation)


def _raster(path: str, name: str, dataset: Any) -> Image:
    if not 0 < dataset.count <= limits.BANDS or max(dataset.shape) > limits.RASTER_SIDE:
        raise LimitError(
            f"{path} has {dataset.count} bands of {dataset.width}×{dataset.height} pixels; the "
            f"limits are 1 to {limits.BANDS} bands and {limits.RASTER_SIDE:,} pixels a side."
        )
    dtype = dataset.dtypes[0]
    if "complex" in dtype:
        raise InputError(f"{path} holds complex numbers; convert it to amplitudes.")
    block_height, block_width = dataset.block_shapes[0]
    depth = dataset.count * np.dtype(dtype).itemsize
    _check_decoded(path, "one block", block_width, block_height, depth)

    palette = dataset.colorinterp[0] == ColorInterp.palette
    dtype = "uint8" if palette else dtype
    tagged_alpha = ColorInterp.alpha in dataset.colorinterp and dataset.driver != "PNG"
    sample = _sample(dataset) if tagged_alpha or dtype != "uint8" else None
    bands = default_names(3) if palette else _band_names(dataset, sample)
    striped = block_width >= dataset.width > 1024
    image = Image(
        path, name, dataset.width, dataset.height, dtype, bands, dataset.driver, striped=striped
    )
    if sample is not None and dtype != "uint8":
        image = replace(image, values=value_range(sample, bands, dataset.nodata))
    if dataset.transform.is_identity or not dataset.transform.determinant:
        return image
    crs = dataset.crs.to_wkt() if dataset.crs else None
    crs = crs if crs and georeference.on_earth(crs) else None
    image = replace(image, transform=tuple(dataset.transform)[:6], crs=crs)
    return replace(image, resolution=georeference.ground_resolution(image))


def _sample(dataset: Any) -> Array:
    """(pixels, bands) from small windows spread over the raster."""

    def spans(length: int) -> list[tuple[int, int]]:
        if length <= 3 * SAMPLE_SIDE:
            return [(0, length)]
        starts = [(length - SAMPLE_SIDE) * k // 6 for k in (1, 3, 5)]
        return [(start, start + SAMPLE_SIDE) for start in starts]

    windows = [(rows, cols) for rows in spans(dataset.height) for cols in spans(dataset.width)]
    return np.hstack([dataset.read(window=w).reshape(dataset.count, -1) for w in windows]).T


def value_range(
    sample: Array, bands: tuple[str, ...], nodata: float | None
) -> tuple[float, float] | None:
    """`Image.values` of a (pixels, bands) sample."""
    data = sample[:, [name != ALPHA for name in bands]]
    keep = with_data(data, nodata) & data.any(axis=1)
    if ALPHA in bands:
        keep &= sample[:, bands.index(ALPHA)] > 0
    if not keep.any():
        return None
    median, peak = np.percentile(data[keep], [50, 99])
    return float(median), float(peak)


def is_mask(values: Array) -> bool:
    """A true alpha band is nearly all clear or opaque; near-infrared tagged as alpha is not."""
    extremes = (values == 0) | (values == values.max())
    between = values[~extremes]
    return bool(len(between) <= (values == values.max()).sum() or len(np.unique(between)) < 8)


def _band_names(dataset: Any, sample: Array | None) -> tuple[str, ...]:
    stated: list[str | None] = []
    for band, (tag, text) in enumerate(zip(dataset.colorinterp, dataset.descriptions, strict=True)):
        described = KNOWN_BANDS.get(re.sub(r"[^a-z]|band", "", (text or "").lower()))
        alpha = tag == ColorInterp.alpha and (sample is None or is_mask(sample[:, band]))
        known = described or (ALPHA if alpha else KNOWN_BANDS.get(tag.name))
        stated.append(None if known in stated else known)
    count = len(stated) - stated.count(ALPHA)
    usual = iter(default_names(count))
    names = []
    for band, known in enumerate(stated):
        default = ALPHA if known == ALPHA else next(usual)
        if count == 1 or known is None:
            known = (
                f"band{band + 1}"
                if default != ALPHA and default in stated and count > 1
                else default
            )
        names.append(known)
    return tuple(names)
