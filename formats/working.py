"""Reading a source as a model sees it: its bands, as bytes, at its ground resolution."""

import math
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace

import numpy as np
from affine import Affine
from rasterio.warp import Resampling, reproject

from skysift.formats import bands as band_tools
from skysift.formats import georeference, pixels
from skysift.geometry import boxes, resampling, tiles
from skysift.geometry.tiles import Tile
from skysift.schemas.errors import InputError
from skysift.schemas.manifest import Imagery, Scan
from skysift.schemas.values import Array, Image, Part, Rect, Source

SAME_RESOLUTION = 1.05
"""Within this ratio resampling would only blur: training varies the scale by more."""
COARSEST = 4
STRIP_VALUES = 24 << 20
"""Source values decoded at a time."""
TILE_SIDE = 3072
"""In working pixels."""


def working_scale(image: Image, imagery: Imagery) -> tuple[float, float]:
    """Working pixels a source pixel, along x and y."""
    if image.resolution is None or imagery.resolution is None:
        return imagery.scale, imagery.scale
    ratios = [metres / imagery.resolution for metres in image.resolution]
    if min(ratios) > COARSEST * SAME_RESOLUTION:
        raise InputError(
            f"{image.path} is too coarse: {min(image.resolution):.3g} m a pixel, where the model "
            f"was trained at {imagery.resolution:.3g} m and takes up to {COARSEST} times that."
        )
    x, y = (_snapped(ratio) * imagery.scale for ratio in ratios)
    return x, y


def _snapped(ratio: float) -> float:
    octave = 2.0 ** round(math.log2(ratio))
    return octave if 1 / SAME_RESOLUTION <= ratio / octave <= SAME_RESOLUTION else ratio


def _reduced_rect(image: Image, reduction: int) -> Rect:
    return Rect(0, 0, -(-image.width // reduction), -(-image.height // reduction))


def _times(rect: Rect, factor: int) -> Rect:
    return Rect(*(edge * factor for edge in rect))


@dataclass(frozen=True)
class View:
    """A source through a model's eyes. It holds no pixels and no open file, so it can be sent."""

    source: Source
    imagery: Imagery
    bands: tuple[str | int, ...]
    scale: tuple[float, float]

    @classmethod
    def of(cls, source: Source, imagery: Imagery, bands: Sequence[str | int] = ()) -> "View":
        """Raises InputError, with the cause, if the model cannot use the source."""
        if bands and len(bands) != len(imagery.bands):
            raise InputError(
                f"--bands names {len(bands)} bands, and the model reads {len(imagery.bands)}: "
                f"{', '.join(imagery.bands)}."
            )
        chosen = tuple(bands) or imagery.bands
        for part in source.parts:
            band_tools.choose(part.image, chosen)
            band_tools.check_values(part.image, imagery)
        return cls(source, imagery, chosen, working_scale(source.grid, imagery))

    @property
    def rect(self) -> Rect:
        """The whole working image."""
        grid, (sx, sy) = self.source.grid, self.scale
        return Rect(0, 0, math.ceil(grid.width * sx - 1e-6), math.ceil(grid.height * sy - 1e-6))

    @property
    def reduction(self) -> int:
        """The power of two by which the source shrinks before it is resampled."""
        return 1 << max(0, math.floor(-math.log2(max(self.scale)) + 1e-9))

    def cores(self, scan: Scan, side: int = TILE_SIDE) -> Iterator[Rect]:
        """The cores of the tiles to scan it in, shaped so that no pixel is decoded many times."""
        grid = self.source.grid
        if len(self.source.parts) == 1 and grid.is_photo and side == TILE_SIDE:
            return iter([self.rect])
        side = round(side / max(1, len(self.bands) / 4) ** 0.5)
        width = min(self.rect.width, 8 * side) if grid.striped else side
        width = -(-width // scan.cell) * scan.cell
        height = max(1, side * side // width // scan.cell) * scan.cell
        return tiles.split(self.rect, width, height)

    def to_source(self, working: Array) -> Array:
        """Boxes from working pixels to the source's."""
        return boxes.scaled(working, (1 / self.scale[0], 1 / self.scale[1]))

    def source_rect(self, rect: Rect) -> Rect:
        """Source pixels that include all those read for a rectangle of working pixels."""
        return resampling.footprint(rect, self.scale).grow(4 * self.reduction)

    def with_parts(self, parts: Sequence[Part]) -> "View":
        return replace(self, source=replace(self.source, parts=tuple(parts)))

    def tile(
        self,
        core: Rect | None = None,
        halo: int = 0,
        data: bytes | pixels.Decoder | None = None,
    ) -> Tile:
        """Read a core, by default everything, and its halo. `data` stands in for a lone file."""
        core = core or self.rect
        rect = core.grow(halo).within(self.rect)
        rest = self.scale[0] * self.reduction, self.scale[1] * self.reduction
        whole = _reduced_rect(self.source.grid, self.reduction)
        held = resampling.footprint(rect, rest).within(whole)
        with self._open(data) as decoder:
            values, valid = self._shrunk(decoder, held)
        if valid is not None:
            valid = resampling.resample(valid[..., None] * np.uint8(255), held, rect, rest)
            valid = valid[..., 0] > 127
        return Tile(resampling.resample(values, held, rect, rest), rect, core, valid)

    def _open(
        self, data: bytes | pixels.Decoder | None
    ) -> AbstractContextManager[pixels.Decoder | None]:
        """The decoder of a source that is one file; None for a mosaic."""
        if data is not None and not isinstance(data, bytes):
            return nullcontext(data)
        parts = self.source.parts
        if len(parts) == 1 and parts[0].aligned and parts[0].rect == self.source.grid.rect:
            return pixels.decoder(parts[0].image, self.reduction, data)
        return nullcontext(None)

    def _bytes(
        self, decoder: pixels.Decoder, image: Image, rect: Rect
    ) -> tuple[Array, Array | None]:
        values, valid = decoder.read(rect, band_tools.choose(image, self.bands))
        return band_tools.to_bytes(values, valid, self.imagery), valid

    def _shrunk(self, decoder: pixels.Decoder | None, held: Rect) -> tuple[Array, Array | None]:
        """A rectangle of the source reduced by `self.reduction`, read strip by strip."""
        decoded = decoder.reduction if decoder else 1
        factor = self.reduction // decoded
        bounds = _reduced_rect(self.source.grid, decoded)
        rows = max(1, STRIP_VALUES // (held.width * factor * factor * len(self.bands)))
        strips, masks = [], []
        for strip in tiles.split(held, held.width, rows):
            rect = _times(strip, factor).within(bounds)
            values, valid = (
                self._bytes(decoder, self.source.parts[0].image, rect)
                if decoder
                else self._composed(rect)
            )
            strips.append(resampling.shrink(values, factor))
            masks.append(None if valid is None else resampling.shrink_mask(valid, factor))
        values = strips[0] if len(strips) == 1 else np.concatenate(strips)
        if all(mask is None for mask in masks):
            return values, None
        return values, np.concatenate(
            [
                np.ones(strip.shape[:2], bool) if mask is None else mask
                for strip, mask in zip(strips, masks, strict=True)
            ]
        )

    def _composed(self, rect: Rect) -> tuple[Array, Array | None]:
        """A rectangle of a mosaic, each pixel from the first part that has data there."""
        out = np.zeros((rect.height, rect.width, len(self.bands)), np.uint8)
        filled = np.zeros(out.shape[:2], bool)
        for part in self.source.parts:
            shared = part.rect.within(rect)
            place = shared.shift(-rect.x0, -rect.y0).slices
            if shared.empty or filled[place].all():
                continue
            with pixels.decoder(part.image) as decoder:
                if part.aligned:
                    own = shared.shift(-part.rect.x0, -part.rect.y0)
                    values, valid = self._bytes(decoder, part.image, own)
                else:
                    values, valid = self._warped(decoder, part.image, shared)
            if valid is None and not filled[place].any():
                out[place], filled[place] = values, True
            else:
                new = ~filled[place] if valid is None else valid & ~filled[place]
                np.copyto(out[place], values, where=new[..., None])
                filled[place] |= new
        return out, None if filled.all() else filled

    def _warped(self, decoder: pixels.Decoder, image: Image, rect: Rect) -> tuple[Array, Array]:
        grid = self.source.grid
        assert grid.transform and image.transform
        outline = georeference.to_map(grid, georeference.corners(np.array([rect], float)))
        xy = georeference.to_pixels(image, outline, grid.crs)
        own = Rect(*map(int, xy.min(axis=0)), *map(int, xy.max(axis=0))).grow(8).within(image.rect)
        out = np.zeros((len(self.bands) + 1, rect.height, rect.width), np.uint8)
        if not own.empty:
            values, valid = self._bytes(decoder, image, own)
            opaque = np.full(values.shape[:2], 255, np.uint8) * (True if valid is None else valid)
            reproject(
                np.concatenate([values.transpose(2, 0, 1), opaque[None]]),
                out,
                src_transform=Affine(*image.transform) * Affine.translation(*own[:2]),
                src_crs=image.crs,
                dst_transform=Affine(*grid.transform) * Affine.translation(*rect[:2]),
                dst_crs=grid.crs,
                resampling=Resampling.bilinear,
            )
        return out[:-1].transpose(1, 2, 0), out[-1] == 255
