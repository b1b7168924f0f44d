"""Decoding: an image's own values, with their mask, at full or reduced size."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, Protocol

import numpy as np
from rasterio.enums import ColorInterp, MaskFlags

from skysift.formats import files, jpeg
from skysift.formats.bands import ALPHA, data_bands, pick, with_data
from skysift.formats.gdal import open_raster
from skysift.geometry.resampling import shrink
from skysift.schemas import limits
from skysift.schemas.values import Array, Image, Rect


class Decoder(Protocol):
    reduction: int
    """Source pixels to one decoded pixel, along a side."""

    def read(self, rect: Rect, bands: list[int]) -> tuple[Array, Array | None]:
        """(H, W, bands) values of a rectangle of decoded pixels, and where they are data."""


def upright(pixels: Array, orientation: int) -> Array:
    """Apply an EXIF orientation."""
    if orientation >= 5:
        pixels = pixels.swapaxes(0, 1)
    rows = -1 if orientation in (3, 4, 7, 8) else 1
    columns = -1 if orientation in (2, 3, 6, 7) else 1
    return pixels[::rows, ::columns]


class ArrayDecoder:
    """Pixels that are in memory already."""

    def __init__(self, pixels: Array, valid: Array | None = None, reduction: int = 1) -> None:
        self.pixels, self.valid, self.reduction = pixels, valid, reduction

    def read(self, rect: Rect, bands: list[int]) -> tuple[Array, Array | None]:
        valid = None if self.valid is None else self.valid[rect.slices]
        return pick(self.pixels[rect.slices], bands), valid


class RasterDecoder:
    def __init__(self, image: Image, dataset: Any, reduction: int = 1) -> None:
        self.image, self.dataset, self.reduction = image, dataset, reduction
        flags = dataset.mask_flag_enums[0]
        self.masked = MaskFlags.per_dataset in flags and MaskFlags.alpha not in flags

    def read(self, rect: Rect, bands: list[int]) -> tuple[Array, Array | None]:
        dataset, window = self.dataset, ((rect.y0, rect.y1), (rect.x0, rect.x1))
        masks = [dataset.read_masks(1, window=window) > 0] if self.masked else []
        if dataset.colorinterp[0] == ColorInterp.palette:
            index = dataset.read(1, window=window)
            colours = np.zeros((np.iinfo(index.dtype).max + 1, 4), np.uint8)
            for entry, colour in dataset.colormap(1).items():
                colours[entry] = colour
            pixels = colours[index][..., bands]
            masks.append((colours[index, 3] > 0) & with_data(index[..., None], dataset.nodata))
        else:
            # A pixel is nodata only if every band says so, read by the model or not.
            wanted = bands if dataset.nodata is None else sorted({*bands, *data_bands(self.image)})
            values = np.empty((rect.height, rect.width, len(wanted)), self.image.dtype)
            dataset.read([b + 1 for b in wanted], window=window, out=values.transpose(2, 0, 1))
            pixels = pick(values, [wanted.index(band) for band in bands])
            if dataset.nodata is not None or values.dtype.kind == "f":
                masks.append(with_data(values, dataset.nodata))
            if ALPHA in self.image.bands and (alpha := self.image.bands.index(ALPHA)) not in bands:
                masks.append(dataset.read(alpha + 1, window=window) > 0)
        valid = np.logical_and.reduce(masks) if masks else None
        return pixels, None if valid is None or valid.all() else valid


def _averaged(full: Any, overview: Any, factor: int) -> bool:
    """Whether an overview holds block means. One of picked pixels would change the detections."""
    side = min(64, *(n // factor for n in full.shape))
    for k in (3, 1, 5):
        row, col = ((n // factor - side) * k // 6 for n in full.shape)
        small = overview.read(1, window=((row, row + side), (col, col + side)))
        spans = tuple((start * factor, (start + side) * factor) for start in (row, col))
        large = full.read(1, window=spans).astype(np.float32)
        means = shrink(large[..., None], factor)[..., 0]
        if (contrast := np.abs(large[::factor, ::factor] - means).mean()) > 0:
            return bool(np.abs(small - means).mean() < contrast / 2)
    return False


def _reduced(image: Image, dataset: Any, most: int, stack: ExitStack) -> Decoder:
    """Through the smallest overview that gives what shrinking the pixels would, or JPEG blocks."""
    for level, factor in reversed(list(enumerate(dataset.overviews(1)))):
        # With a remainder, an overview's pixels drift off the blocks that they stand for.
        if most % factor == 0 and image.width % factor == image.height % factor == 0:
            overview = stack.enter_context(open_raster(image.path, overview_level=level))
            if dataset.colorinterp[0] != ColorInterp.palette and _averaged(
                dataset, overview, factor
            ):
                return RasterDecoder(image, overview, factor)
    if jpeg.has_jpeg_blocks(dataset):
        file = stack.enter_context(files.open_file(image.path))
        return jpeg.JpegBlocks(image, dataset, file, most)
    return RasterDecoder(image, dataset)


def _stored(image: Image) -> bytes:
    import pyarrow.parquet as pq  # slow to import, and most images are not in a store

    with files.open_file(image.path) as file:
        table = pq.ParquetFile(file).read_row_group(image.row_group, columns=["pixels"])
    return bytes(table["pixels"][0].as_py())


@contextmanager
def decoder(image: Image, most: int = 1, data: bytes | None = None) -> Iterator[Decoder]:
    """Open an image, reduced by up to `most` (a power of two) where that saves work."""
    if image.row_group is not None:
        data = _stored(image)
    if image.codec == "jpeg":
        reduction = min(most, jpeg.MOST_REDUCED) if min(image.width, image.height) >= 16 else 1
        data = files.read(image.path, limits.DECODED_BYTES) if data is None else data
        sides = image.rect[2:] if image.orientation >= 5 else (image.height, image.width)
        pixels = jpeg.decode(image, data, *(-(-side // reduction) for side in sides))
        pixels = upright(pixels, image.orientation)
        yield ArrayDecoder(pixels, None, reduction)
        return
    with ExitStack() as stack:
        dataset = stack.enter_context(open_raster(image.path, data))
        if image.orientation != 1:
            stored = Rect(0, 0, dataset.width, dataset.height)
            pixels, valid = RasterDecoder(image, dataset).read(stored, data_bands(image))
            valid = None if valid is None else upright(valid, image.orientation)
            yield ArrayDecoder(upright(pixels, image.orientation), valid)
        elif data is None and not image.is_photo:
            yield _reduced(image, dataset, most, stack)
        else:
            yield RasterDecoder(image, dataset)
