"""The Parquet store: scenes with their compressed pixels, and labels in source pixels."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import shapely
from rasterio.io import MemoryFile

from skysift.formats import files, pixels
from skysift.formats.bands import data_bands
from skysift.formats.text import read_json
from skysift.geometry import tiles
from skysift.geometry.boxes import longer_sides
from skysift.schemas import limits, tables
from skysift.schemas.errors import InputError, first_line
from skysift.schemas.values import Array, Image, LabelledImage, Objects, Part, Rect, Source

SCENE_SIDE = 2560
MARGIN = 64


@dataclass(frozen=True)
class Cutting:
    """A scene to be: a window of an image. Each point of the image is in the core of one scene."""

    scene: int
    image: Image
    window: Rect
    core: Rect
    area: str | None
    """The labelled part of the core, as hexadecimal WKB."""


@dataclass(frozen=True)
class Scene:
    """A stored scene, without its pixels. Window, core and area are in the image's pixels."""

    number: int
    image: Image
    """The image that it was cut from."""
    stored: Image
    """Its own pixels."""
    window: Rect
    core: Rect
    area: Any
    low: tuple[float, ...]
    high: tuple[float, ...]


def plan_scenes(labelled: Sequence[LabelledImage]) -> Iterator[Cutting]:
    """Scenes overlap by more than the largest object, so each is whole in its owner."""
    number = 0
    for item in labelled:
        image, real = item.image, item.objects[~item.objects.ignored]
        margin = MARGIN + int(longer_sides(real.boxes).max(initial=0))
        side = int(SCENE_SIDE / max(1, len(image.bands) / 8) ** 0.5)
        for core in [image.rect] if image.is_photo else tiles.split_evenly(image.rect, side):
            window = core.grow(margin).within(image.rect)
            area = item.area and item.area.intersection(shapely.box(*core))
            if area is None or area.area > 0:
                yield Cutting(number, image, window, core, area and area.wkb_hex)
                number += 1


def _geotiff(values: Array, valid: Array | None) -> bytes:
    height, width, count = values.shape
    predictor = 3 if values.dtype.kind == "f" else 2
    with MemoryFile() as memory:
        with memory.open(
            driver="GTiff", width=width, height=height, count=count, dtype=values.dtype,
            photometric="minisblack", tiled=True, compress="zstd", zstd_level=1,
            predictor=predictor,
        ) as out:  # fmt: skip
            out.write(values.transpose(2, 0, 1))
            if valid is not None:
                out.write_mask(valid)
        return bytes(memory.read())


def encode_scene(cutting: Cutting) -> dict[str, Any]:
    """One row of the scenes table. A photo keeps its own bytes; the rest is packed without loss."""
    image, bands = cutting.image, data_bands(cutting.image)
    data = files.read(image.path, limits.DECODED_BYTES) if image.is_photo else None
    # A photo is decoded too, small, so that damage shows now and not in the middle of training.
    with pixels.decoder(image, 8 if image.is_photo else 1, data) as decoder:
        x0, y0, x1, y1 = (-(-edge // decoder.reduction) for edge in cutting.window)
        values, valid = decoder.read(Rect(x0, y0, x1, y1), bands)
        packed = data or _geotiff(values, valid)
    step = max(1, max(values.shape[:2]) // 256)
    sample = values[::step, ::step][slice(None) if valid is None else valid[::step, ::step]]
    sample = sample.reshape(-1, len(bands))
    low, high = np.percentile(sample, [0.1, 99.9], axis=0).tolist() if len(sample) else ([], [])
    return {
        "scene": cutting.scene,
        "image_path": image.name,
        "image_width": image.width,
        "image_height": image.height,
        "window": cutting.window,
        "core": cutting.core,
        "bands": image.bands if data else [image.bands[band] for band in bands],
        "dtype": image.dtype,
        "transform": image.transform,
        "crs": image.crs,
        "resolution": image.resolution,
        "area": cutting.area and bytes.fromhex(cutting.area),
        "low": low,
        "high": high,
        "values": image.values,
        "codec": image.codec if data else "GTiff",
        "orientation": image.orientation,
        "pixels": packed,
    }


def scenes_file(store: str, first_scene: int) -> str:
    return f"{store}/scenes/{first_scene:08d}.parquet"


def write_scenes(store: str, cuttings: Sequence[Cutting]) -> None:
    """One file, named by its first scene, with a row group for each so that it is read alone."""
    with (
        files.staged(scenes_file(store, cuttings[0].scene)) as scratch,
        pq.ParquetWriter(
            scratch, tables.SCENES, compression="none", use_dictionary=False
        ) as writer,
    ):
        for cutting in cuttings:
            writer.write_table(pa.Table.from_pylist([encode_scene(cutting)], tables.SCENES))


def write_objects(store: str, labelled: Sequence[LabelledImage]) -> None:
    objects = Objects.join([item.objects for item in labelled])
    names = [item.image.name for item in labelled for _ in range(len(item.objects))]
    wkb = shapely.to_wkb(objects.geometry)
    columns = [names, *objects.boxes.T, objects.names, objects.ignored, wkb]
    with files.staged(f"{store}/objects.parquet") as scratch:
        pq.write_table(pa.table(columns, schema=tables.OBJECTS), scratch)


def write_summary(folder: str, file: str, version: int, summary: dict[str, Any]) -> None:
    text = json.dumps({"format_version": version, **summary}, indent=2)
    files.write(f"{folder}/{file}", text.encode())


def store_stamp(store: str) -> str:
    """Text that changes when a store is replaced."""
    if not files.exists(path := f"{store}/{tables.STORE_FILE}"):
        raise InputError(f"{store} is not a store; make one with skysift ingest.")
    return files.stamp(path)


def read_summary(folder: str, file: str, version: int) -> dict[str, Any]:
    """The JSON that heads a store or a set of samples, if this release can read their format."""
    summary = read_json(f"{folder}/{file}", limits.SMALL_FILE_BYTES)
    found = summary.get("format_version") if isinstance(summary, dict) else None
    if found != version:
        raise InputError(f"{folder} has format version {found}; this skysift reads {version}.")
    return dict(summary)


def read_table(path: str, columns: list[str] | None = None) -> Any:
    try:
        with files.open_file(path) as file:
            return pq.ParquetFile(file).read(columns)
    except pa.ArrowException as error:
        raise InputError(f"{path} is damaged: {first_line(error)}") from error


def _scene(path: str, row_group: int, row: dict[str, Any]) -> Scene:
    row = {key: tuple(value) if isinstance(value, list) else value for key, value in row.items()}
    window = Rect(*row["window"])
    image = Image(
        row["image_path"], row["image_path"], row["image_width"], row["image_height"],
        row["dtype"], row["bands"], row["codec"], row["orientation"],
        row["transform"], row["crs"], row["resolution"], row["values"],
    )  # fmt: skip
    stored = replace(
        image, path=path, row_group=row_group, width=window.width, height=window.height
    )
    area, core = shapely.from_wkb(row["area"]), Rect(*row["core"])
    return Scene(row["scene"], image, stored, window, core, area, row["low"], row["high"])


class Store:
    """A store's index in memory. Pixels are read scene by scene, when asked for."""

    def __init__(self, path: files.Location) -> None:
        self.path = files.absolute(path)
        self.summary = read_summary(self.path, tables.STORE_FILE, tables.STORE_FORMAT)
        columns = [name for name in tables.SCENES.names if name != "pixels"]
        self.scenes = [
            _scene(file, row_group, row)
            for file in files.listing(f"{self.path}/scenes")
            for row_group, row in enumerate(read_table(file, columns).to_pylist())
        ]
        if len(self.scenes) != self.summary.get("scenes"):
            raise InputError(f"{self.path} is damaged: some of its scenes are missing.")
        table = read_table(f"{self.path}/objects.parquet")
        column = {name: table[name].to_numpy() for name in table.column_names}
        objects = Objects(
            np.column_stack([column[name] for name in tables.CORNERS]),
            column["label"],
            column["ignored"],
            shapely.from_wkb(column["geometry"]),
        )
        rows = defaultdict(list)
        for row, name in enumerate(column["image_path"]):
            rows[name].append(row)
        self.objects = {
            name: objects[np.array(rows[name], np.int64)]
            for name in {scene.image.name for scene in self.scenes}
        }

    def images(self) -> Iterator[tuple[LabelledImage, Source]]:
        """Each image, put together again from its scenes."""
        by_image = defaultdict(list)
        for scene in self.scenes:
            by_image[scene.image.name].append(scene)
        for name, scenes in by_image.items():
            areas = [scene.area for scene in scenes if scene.area is not None]
            area = shapely.union_all(areas) if areas else None
            source = Source(scenes[0].image, tuple(Part(s.stored, s.window) for s in scenes))
            yield LabelledImage(source.grid, self.objects[name], area), source
