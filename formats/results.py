"""Writing detections: CSV, GeoJSON, GeoPackage, GeoParquet and COCO."""

import csv
import io
import json
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyproj
import shapely

from skysift.formats import files, georeference
from skysift.formats.georeference import WGS84
from skysift.geometry.boxes import centres, sizes
from skysift.schemas.errors import InputError, first_line
from skysift.schemas.tables import CORNERS
from skysift.schemas.values import Array, Detections, Image

Result = tuple[Image, Detections]
GROUND = ("longitude", "latitude", "width_m", "height_m")
CHUNK_ROWS = 100_000
SLICE_ROWS = 500
"""With more polygons alive at once, Python's cycle collector takes longer than making them."""


def as_text(cell: str) -> str:
    """So that a spreadsheet shows the cell and does not run it."""
    return f"'{cell}" if cell.startswith(("=", "+", "-", "@", "\t", "\r")) else cell


def _ground(image: Image, boxes: Array) -> Array:
    if not image.crs or not len(boxes):
        return np.full((len(boxes), 4), np.nan)
    ring = georeference.to_map(image, georeference.corners(boxes), WGS84).reshape(-1, 4, 2)
    width, height = (georeference.metres(ring[:, 0], ring[:, corner]) for corner in (3, 1))
    centre = georeference.to_map(image, centres(boxes), WGS84)
    return np.column_stack([centre.round(8), width.round(2), height.round(2)])


def outlines(image: Image, boxes: Array, crs: str | None) -> Array:
    """Boxes as polygons on the map, anticlockwise; None each if the image is not on that map."""
    if image.transform is None or (crs and not image.crs):
        return np.full(len(boxes), None)
    rings = georeference.to_map(image, georeference.corners(boxes), crs).reshape(-1, 4, 2)
    return np.asarray(shapely.orient_polygons(shapely.polygons(rings)))


def _slices(found: Detections) -> Iterator[Detections]:
    return (found[start : start + SLICE_ROWS] for start in range(0, len(found), SLICE_ROWS))


@dataclass(frozen=True)
class Layout:
    """What every part of one output has in common."""

    kind: str
    """The file suffix."""
    classes: tuple[str, ...]
    model: str
    crs: str | None
    """That of the images if they have one between them, or else longitude and latitude."""

    @classmethod
    def of(
        cls, kind: str, images: Sequence[Image], classes: tuple[str, ...], model: str
    ) -> "Layout":
        systems = {image.crs for image in images if image.crs}
        on_map = systems or (kind == ".gpkg" and any(image.transform for image in images))
        if kind in (".geojson", ".gpkg") and not on_map:
            raise InputError(
                f"{kind} is for map coordinates, and {images[0].name} has no georeference. "
                "Write .csv, .json or .parquet."
            )
        crs = WGS84 if kind == ".geojson" or len(systems) > 1 else next(iter(systems), None)
        return cls(kind, classes, model, crs)

    def table(self, results: Sequence[Result], text: Callable[[str], str] = str) -> Any:
        found = Detections.join([Detections.none(), *(found for _, found in results)])
        owners = np.repeat(np.arange(len(results)), [len(found) for _, found in results])
        names = pa.array([text(image.name) for image, _ in results], pa.string())
        columns = {
            "image_path": names.take(owners),
            **dict(zip(CORNERS, found.boxes.round(2).T, strict=True)),
            "label": pa.array(map(text, self.classes), pa.string()).take(found.labels),
            "score": found.scores.astype(np.float64).round(6),
        }
        if self.crs:
            ground = np.vstack([np.zeros((0, 4)), *(_ground(i, f.boxes) for i, f in results)])
            columns |= {
                k: pa.array(v, mask=np.isnan(v)) for k, v in zip(GROUND, ground.T, strict=True)
            }
        columns["model"] = pa.repeat(self.model, len(found))
        if self.kind != ".csv":
            wkb = (shapely.to_wkb(outlines(i, f.boxes, self.crs)) for i, f in results)
            columns["geometry"] = pa.array(np.concatenate([np.zeros(0, object), *wkb]), pa.binary())
        return pa.table(columns)

    def tables(self, results: Iterable[Result], text: Callable[[str], str] = str) -> Iterator[Any]:
        chunk: list[Result] = []
        rows = 0
        for image, found in results:
            for part in _slices(found):
                chunk.append((image, part))
                if (rows := rows + len(part)) >= CHUNK_ROWS:
                    yield self.table(chunk, text)
                    chunk, rows = [], 0
        if chunk:
            yield self.table(chunk, text)


def _write_csv(path: Path, layout: Layout, results: Iterable[Result]) -> None:
    import pyarrow.csv

    with path.open("wb") as file:
        file.write(",".join(layout.table([]).column_names).encode() + b"\n")
        for table in layout.tables(results, as_text):
            pyarrow.csv.write_csv(table, file, pyarrow.csv.WriteOptions(include_header=False))


def _write_ogr(path: Path, layout: Layout, results: Iterable[Result]) -> None:
    import pyogrio

    batches = (batch for table in layout.tables(results) for batch in table.to_batches())
    geojson = layout.kind == ".geojson"
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "'crs' was not provided")
            pyogrio.write_arrow(
                pa.RecordBatchReader.from_batches(layout.table([]).schema, batches),
                str(path),
                layer="detections",
                driver="GeoJSON" if geojson else "GPKG",
                geometry_name="geometry",
                geometry_type="Polygon",
                crs=layout.crs,
                layer_metadata=None if geojson else {"model": layout.model},
                layer_options={
                    "RFC7946": "YES",
                    "COORDINATE_PRECISION": 8,
                    "DESCRIPTION": f"skysift model {layout.model}",
                }
                if geojson
                else {},
            )
    except (pyogrio.errors.DataSourceError, pyogrio.errors.DataLayerError) as error:
        raise OSError(f"{path.name} could not be written: {first_line(error)}") from error
    # GDAL does not report a write that fails as the file is closed.
    if geojson:
        with path.open("rb") as file:
            file.seek(max(0, path.stat().st_size - 16))
            if not b"".join(file.read().split()).endswith(b"]}"):
                raise OSError(f"{path.name} could not be written whole; is the disk full?")


def _write_geoparquet(path: Path, layout: Layout, results: Iterable[Result]) -> None:
    import pyarrow.parquet as pq

    crs = pyproj.CRS(layout.crs).to_json_dict() if layout.crs else None
    column = {"encoding": "WKB", "geometry_types": ["Polygon"], "crs": crs}
    geo = {"version": "1.1.0", "primary_column": "geometry", "columns": {"geometry": column}}
    schema = layout.table([]).schema.with_metadata({"geo": json.dumps(geo), "model": layout.model})
    with pq.ParquetWriter(path, schema, compression="zstd") as writer:
        for table in layout.tables(results):
            writer.write_table(table)


def _annotations(found: Detections, image_id: int, first_id: int) -> list[dict[str, Any]]:
    sized = np.hstack([found.boxes[:, :2], sizes(found.boxes)]).round(2)
    rows = zip(sized.tolist(), found.labels.tolist(), found.scores.tolist(), strict=True)
    return [
        {
            "id": number,
            "image_id": image_id,
            "category_id": label + 1,
            "bbox": box,
            "area": round(box[2] * box[3], 2),
            "iscrowd": 0,
            "score": round(score, 6),
        }
        for number, (box, label, score) in enumerate(rows, first_id)
    ]


def _write_coco(path: Path, layout: Layout, results: Iterable[Result]) -> None:
    images: list[dict[str, Any]] = []
    count = 0
    with path.open("w", encoding="utf-8") as file:
        file.write('{"annotations": [')
        for image, found in results:
            images.append(
                {
                    "id": len(images) + 1,
                    "file_name": image.name,
                    "width": image.width,
                    "height": image.height,
                }
            )
            for part in _slices(found):
                annotations = _annotations(part, len(images), count + 1)
                file.write(",\n" * bool(count) + json.dumps(annotations)[1:-1])
                count += len(part)
        categories = [{"id": i, "name": name} for i, name in enumerate(layout.classes, 1)]
        rest = {"images": images, "categories": categories, "info": {"skysift_model": layout.model}}
        file.write("],\n" + json.dumps(rest)[1:])


WRITERS = {
    ".csv": _write_csv,
    ".geojson": _write_ogr,
    ".gpkg": _write_ogr,
    ".parquet": _write_geoparquet,
    ".json": _write_coco,
}


def output_kind(path: str) -> str:
    if (kind := files.suffix(path)) not in WRITERS:
        raise InputError(f"{path}: the output's name must end in one of {', '.join(WRITERS)}.")
    return kind


def write_results(
    path: str, layout: Layout, results: Iterable[Result], near: str | None = None
) -> None:
    with files.staged(path, near) as scratch:
        WRITERS[layout.kind](scratch, layout, results)


def csv_bytes(rows: Sequence[dict[str, Any]]) -> bytes:
    """A small table of one or more rows."""
    writer = csv.DictWriter(text := io.StringIO(), list(rows[0]))
    writer.writeheader()
    writer.writerows(
        {k: as_text(v) if isinstance(v, str) else v for k, v in r.items()} for r in rows
    )
    return text.getvalue().encode()
