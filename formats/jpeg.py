"""JPEG data decoded straight to a half, a quarter or an eighth: files, and a GeoTIFF's blocks."""

from itertools import product
from typing import IO, Any

import numpy as np
import simplejpeg
from rasterio.enums import ColorInterp, MaskFlags

from skysift.formats.bands import pick
from skysift.geometry.resampling import shrink_mask
from skysift.schemas import limits
from skysift.schemas.errors import InputError
from skysift.schemas.values import Array, Image, Rect

MOST_REDUCED = 8
HARMLESS_WARNINGS = ("extraneous bytes", "Invalid SOS", "JFIF revision", "Adobe color")


def decode(image: Image, data: bytes, height: int, width: int) -> Array:
    """At the smallest scale that is at least that large."""
    options = {
        "colorspace": "GRAY" if len(image.bands) == 1 else "RGB",
        "min_height": height,
        "min_width": width,
    }
    try:
        try:
            pixels = simplejpeg.decode_jpeg(data, strict=True, **options)
        except ValueError as warning:
            if not any(text in str(warning) for text in HARMLESS_WARNINGS):
                raise
            pixels = simplejpeg.decode_jpeg(data, strict=False, **options)
    except ValueError as error:
        raise InputError(f"{image.path} is damaged: {error}") from error
    return np.asarray(pixels)


def has_jpeg_blocks(dataset: Any) -> bool:
    """Whether each block is an ordinary JPEG of all the bands. Nodata values need every pixel."""
    structure = dataset.tags(ns="IMAGE_STRUCTURE")
    colour = structure.get("COMPRESSION") == "YCbCr JPEG" and dataset.count == 3
    gray = structure.get("COMPRESSION") == "JPEG" and dataset.colorinterp == (ColorInterp.gray,)
    height, width = dataset.block_shapes[0]
    return bool(
        dataset.driver == "GTiff"
        and (colour or (gray and "MINISWHITE" not in structure))
        and dataset.dtypes[0] == "uint8"
        and dataset.nodata is None
        and height % MOST_REDUCED == 0
        and (width % MOST_REDUCED == 0 or width == dataset.width)
    )


class JpegBlocks:
    """A `Decoder` that asks GDAL only where the blocks lie. GDAL would decode them at full size."""

    def __init__(self, image: Image, dataset: Any, file: IO[bytes], most: int) -> None:
        self.image, self.dataset, self.file = image, dataset, file
        self.reduction = min(most, MOST_REDUCED)
        self.height, self.width = (-(-side // self.reduction) for side in dataset.block_shapes[0])
        # The tables that the blocks share are a JPEG of their own: it loses its end marker.
        self.start = bytes.fromhex(self._item("JPEGTABLES") or "ffd8ffd9")[:-2]

    def _item(self, name: str) -> Any:
        return self.dataset.get_tag_item(name, "TIFF", bidx=1)

    def _block(self, column: int, row: int, wanted: Rect) -> Array | None:
        """`wanted` is the part of it to return. None for a block that a sparse file leaves out."""
        if not (offset := self._item(f"BLOCK_OFFSET_{column}_{row}")):
            return None
        self.file.seek(int(offset))
        size = min(int(self._item(f"BLOCK_SIZE_{column}_{row}")), limits.DECODED_BYTES)
        data = self.start + self.file.read(size)[2:]
        rows = min(self.height, -(-self.image.height // self.reduction) - row * self.height)
        pixels = decode(self.image, data, rows, self.width)
        if pixels.shape[1] != self.width or len(pixels) < rows:
            raise InputError(f"{self.image.path} is damaged: a block has the wrong size.")
        return pixels[wanted.slices]

    def read(self, rect: Rect, bands: list[int]) -> tuple[Array, Array | None]:
        out = np.zeros((rect.height, rect.width, len(self.image.bands)), np.uint8)
        for row, column in product(
            range(rect.y0 // self.height, -(-rect.y1 // self.height)),
            range(rect.x0 // self.width, -(-rect.x1 // self.width)),
        ):
            x, y = column * self.width, row * self.height
            shared = Rect(x, y, x + self.width, y + self.height).within(rect)
            if (pixels := self._block(column, row, shared.shift(-x, -y))) is not None:
                out[shared.shift(-rect.x0, -rect.y0).slices] = pixels
        return pick(out, bands), self._valid(rect)

    def _valid(self, rect: Rect) -> Array | None:
        if MaskFlags.per_dataset not in self.dataset.mask_flag_enums[0]:
            return None
        x0, y0, x1, y1 = Rect(*(edge * self.reduction for edge in rect)).within(self.image.rect)
        valid = self.dataset.read_masks(1, window=((y0, y1), (x0, x1))) > 0
        return None if valid.all() else shrink_mask(valid, self.reduction)
