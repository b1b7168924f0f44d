"""Opening a raster with GDAL, from a path, a bucket or bytes."""

import re
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import rasterio
from rasterio.errors import NotGeoreferencedWarning, RasterioError
from rasterio.io import DatasetReader, MemoryFile

from skysift.formats import files
from skysift.schemas.errors import InputError, MissingFileError, first_line

warnings.filterwarnings("ignore", category=NotGeoreferencedWarning)

SELF_CONTAINED = ["GTiff", "PNG", "JPEG", "JP2OpenJPEG", "WEBP", "BMP"]
"""Bytes are opened by these drivers only: a VRT would name other files."""

MARKUP = re.compile(rb"domain\s*=")
OTHER_DOMAIN = re.compile(rb'domain="(?!overviews")[\w:. -]*"')

SETTINGS = {
    "GDAL_CACHEMAX": 64 << 20,
    # Listing a folder of 100,000 tiles for each tile's world file would be quadratic.
    "GDAL_DISABLE_READDIR_ON_OPEN": "TRUE",
    "GDAL_ERROR_ON_LIBJPEG_WARNING": "TRUE",
    # That shortcut returns pixels from a truncated file with no complaint.
    "GDAL_PNG_WHOLE_IMAGE_OPTIM": "NO",
    "GDAL_TIFF_INTERNAL_MASK": "YES",
    "GDAL_VRT_ENABLE_PYTHON": "NO",
}


def _check_plain(path: str, data: bytes) -> None:
    """As it opens an image, GDAL also opens the file that its OVERVIEWS metadata names.

    That metadata is XML, so a domain is let through only when it is spelled out as another one.
    """
    text, at = data.lower(), -1
    while (at := text.find(b"domain", at + 1)) >= 0:
        markup = text[at - 1 : at] == b"<" or MARKUP.match(text, at)
        if markup and not OTHER_DOMAIN.match(text, at):
            raise InputError(f"{path} refers to another file, so it is no plain image.")


@contextmanager
def open_raster(path: str, data: bytes | None = None, **options: Any) -> Iterator[Any]:
    """The dataset at `path`, or in `data`. GDAL's errors, in the block too, become InputError."""
    try:
        with ExitStack() as stack:
            stack.enter_context(rasterio.Env(**SETTINGS))
            if data is not None:
                _check_plain(path, data)
                memory = stack.enter_context(MemoryFile(data, filename="image"))
                dataset = stack.enter_context(DatasetReader(memory.name, driver=SELF_CONTAINED))
            else:
                opener = files.filesystem(path) if files.is_remote(path) else None
                dataset = stack.enter_context(rasterio.open(path, opener=opener, **options))
            yield dataset
    except (RasterioError, rasterio._err.CPLE_BaseError) as error:
        if data is None and not files.exists(path):
            raise MissingFileError(f"{path} does not exist.") from error
        cause = first_line(error.__cause__ or error)
        raise InputError(f"{path} is damaged or is not an image: {cause}") from error


def source_stamp(path: str) -> str:
    """Text that changes when an image does or, for a VRT, when any file behind it does."""
    behind = []
    if files.suffix(path) == ".vrt" and not files.is_remote(path):
        with open_raster(path) as dataset:
            behind = [source_stamp(file) for file in dataset.files[1:] if files.exists(file)]
    return " ".join([files.stamp(path), *behind])
