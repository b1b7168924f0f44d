"""`Detector`: a model, ready to find objects in arrays and files."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from itertools import pairwise

import cv2
import numpy as np

from skysift.formats import files
from skysift.formats.bands import ALPHA, default_names, with_data
from skysift.formats.pixels import ArrayDecoder, Decoder
from skysift.formats.probe import is_mask, probe, value_range
from skysift.formats.working import TILE_SIDE, View
from skysift.geometry import boxes, tiles
from skysift.geometry.suppression import suppress
from skysift.geometry.tiles import Tile
from skysift.runtime.backends import Backend, BoundBackend, HostBackend
from skysift.runtime.model import Model
from skysift.runtime.runner import COUNTS, Rules, Run, Visit
from skysift.schemas.errors import DeviceError, InputError
from skysift.schemas.values import Array, Detections, Device, Image, Rect, Source


def cores() -> int:
    """The cores that this process may use."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


@dataclass(frozen=True)
class Settings:
    """What may change at detection time without retraining."""

    threshold: float | None = None
    vote_limit: float | None = None
    early_exit: bool = True
    bands: tuple[str | int, ...] = ()
    resolution: float | None = None
    """Metres a pixel of images that do not state it."""


class Detector:
    """Safe to share between threads."""

    def __init__(self, model: Model, device: Device = "auto", *, int8: bool = True) -> None:
        """Without `int8`, a CPU runs the float graphs, as a GPU does."""
        if device not in ("auto", "cpu", "cuda"):
            raise DeviceError(f"The device is auto, cpu or cuda, not {device}.")
        self.model, self.manifest, self.classes = model, model.manifest, model.manifest.classes
        self.backend: Backend
        self.device, self.device_note = "cpu", ""
        """The device in use and, if `auto` chose the CPU, why."""
        if device != "cpu":
            try:
                self.backend, self.device = BoundBackend(model, "cuda"), "cuda"
            except DeviceError as error:
                if device == "cuda":
                    raise
                self.device_note = str(error)
        if self.device == "cpu":
            self.backend = HostBackend(model, int8)
        cv2.setNumThreads(1)  # its own threads would only fight with the tiles'

    @classmethod
    def load(
        cls, path: files.Location, device: Device = "auto", *, int8: bool = True
    ) -> "Detector":
        return cls(Model.load(path), device, int8=int8)

    def detect(
        self,
        image: Array | files.Location,
        *,
        threshold: float | None = None,
        vote_limit: float | None = None,
        early_exit: bool = True,
        resolution: float | None = None,
        bands: Sequence[str | int] = (),
        nodata: float | None = None,
        tile: int = TILE_SIDE,
    ) -> Detections:
        """The objects in an image file, or in an array of (height, width[, bands]).

        `resolution` is in metres a pixel. `bands` says which bands, by name or by number from 1,
        are the model's. An array has `nodata` where all its bands have that value or it is masked.
        """
        settings = Settings(threshold, vote_limit, early_exit, tuple(bands), resolution)
        data: Decoder | None = None
        if isinstance(image, np.ndarray):
            described, data = self._describe(image, nodata, resolution)
        else:
            described = probe(files.absolute(image), resolution=resolution)
        return self.detect_view(self.view(Source.of(described), settings), settings, data, tile)

    def detect_view(
        self,
        view: View,
        settings: Settings,
        data: bytes | Decoder | None = None,
        tile: int = TILE_SIDE,
    ) -> Detections:
        halo = tiles.halo(self.manifest.scan)
        tile_cores = list(view.cores(self.manifest.scan, tile))

        def scan(core: Rect) -> Detections:
            return self.scan([view.tile(core, halo, data)], settings)[0][0]

        if len(tile_cores) == 1:
            return self.merge(view, [scan(tile_cores[0])])
        with ThreadPoolExecutor(cores()) as pool:
            return self.merge(view, list(pool.map(scan, tile_cores)))

    def _describe(
        self, array: Array, nodata: float | None, resolution: float | None
    ) -> tuple[Image, Decoder]:
        shaped = array.ndim in (2, 3) and array.size > 0 and array.dtype.kind in "uif"
        if not shaped or (array.ndim == 3 and array.shape[0] <= 4 and array.shape[2] > 32):
            raise InputError(
                f"An image is numbers of shape (height, width) or (height, width, bands), not "
                f"{array.dtype} of shape {array.shape}. For bands first, use np.moveaxis(a, 0, -1)."
            )
        pixels = np.atleast_3d(np.ma.getdata(array))
        height, width, count = pixels.shape
        own = self.manifest.imagery.bands
        names = own if count == len(own) else default_names(count)
        valid = (
            with_data(pixels, nodata) if nodata is not None or pixels.dtype.kind == "f" else None
        )
        if np.ma.is_masked(array):
            masked = np.asarray(np.atleast_3d(np.ma.getmaskarray(array)).all(axis=2))
            valid = ~masked if valid is None else valid & ~masked
        if names == default_names(4) and "nir" not in own and is_mask(pixels[::8, ::8, 3]):
            names, valid = (*names[:3], ALPHA), (pixels[..., 3] > 0) & (valid is None or valid)
        image = Image("The array", "array", width, height, pixels.dtype.name, names, "array")
        if resolution:
            image = replace(image, resolution=(resolution, resolution))
        if pixels.dtype != np.uint8:
            every = (slice(None, None, max(1, max(height, width) // 256)),) * 2
            sample = (
                pixels[every].reshape(-1, count) if valid is None else pixels[every][valid[every]]
            )
            image = replace(image, values=value_range(sample, names, None))
        return image, ArrayDecoder(pixels, valid)

    def warm_up(self) -> None:
        """Load the compiled code now, so that the first image does not wait for it."""
        blank = np.zeros((64, 64, len(self.manifest.imagery.bands)), np.uint8)
        found = self.scan([Tile.whole(blank)], Settings(threshold=0, early_exit=False))[0][0]
        suppress(found.boxes, found.scores, self.manifest.overlap)

    def view(self, source: Source, settings: Settings) -> View:
        """Raises InputError, with the cause, if this model cannot use the source."""
        if settings.resolution is not None:
            if not 0 < settings.resolution < np.inf:
                raise InputError("The resolution is metres a pixel, above 0.")
            if self.manifest.imagery.resolution is None:
                raise InputError(
                    "The model does not know its own resolution, so it cannot resample to it. "
                    "Train it with --resolution."
                )
        return View.of(source, self.manifest.imagery, settings.bands)

    def threshold(self, settings: Settings) -> float:
        """The one asked for, or the best on validation data at the vote limit in use."""
        if settings.threshold is not None:
            return settings.threshold
        known = {outcome.vote_limit: outcome.threshold for outcome in self.manifest.validation}
        if settings.vote_limit in known and settings.vote_limit != self.manifest.vote_limit:
            return known[settings.vote_limit]
        return self.manifest.threshold

    def start(
        self,
        group: Sequence[Tile],
        settings: Settings,
        observe: Callable[[Visit], None] | None = None,
    ) -> Run:
        rules = Rules(settings.vote_limit) if settings.early_exit else Rules(None, 0, False)
        return Run(self.manifest, self.backend, group, rules, observe)

    def groups(self, stream: Iterable[Tile]) -> Iterator[list[Tile]]:
        """Small tiles together, so that their survivors share batches."""
        group: list[Tile] = []
        pixels = 0
        for tile in stream:
            group.append(tile)
            pixels += tile.rect.width * tile.rect.height
            del tile
            if pixels >= self.backend.group:
                yield group
                group, pixels = [], 0
        if group:
            yield group

    def scan(self, stream: Iterable[Tile], settings: Settings) -> tuple[list[Detections], Array]:
        """Each tile's detections, in working pixels and with duplicates, and the stages' counts."""
        found = []
        counts = np.zeros((len(self.manifest.stages), len(COUNTS)))
        for group in self.groups(stream):
            run = self.start(group, settings)
            windows = run.finish()
            kept = windows.scores >= self.threshold(settings)
            table = Detections(windows.boxes, windows.scores, windows.labels)[kept]
            starts = np.searchsorted(windows.tiles[kept], range(len(group) + 1)).tolist()
            found += [table[start:end] for start, end in pairwise(starts)]
            counts += run.counts
            del run, group  # or their pixels would stay while the next tile is read
        return found, counts

    def merge(self, view: View, parts: Sequence[Detections]) -> Detections:
        """From what `scan` found in a view's tiles to its objects, in source pixels, best first."""
        return merge(view, parts, self.manifest.overlap)[0]


def merge(view: View, parts: Sequence[Detections], overlap: float) -> tuple[Detections, Array]:
    """As `Detector.merge`, and which rows of the joined parts those are."""
    found = Detections.join(parts or [Detections.none()])
    if not len(found):
        return found, found.labels
    rows = suppress(found.boxes, found.scores, overlap)
    found = found[rows]
    found.boxes = boxes.clipped(view.to_source(found.boxes), *view.source.grid.rect[2:])
    return found, rows
