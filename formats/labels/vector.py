"""GIS layers: GeoJSON, GeoPackage, shapefile and GeoParquet."""

import json
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import pyproj
import shapely
from shapely.geometry import shape

from skysift.formats import files
from skysift.formats.georeference import WGS84
from skysift.formats.labels.layer import (
    OWN_CRS,
    PLAIN_PIXELS,
    Label,
    Layer,
    NotLabelsError,
    column_key,
)
from skysift.schemas import limits
from skysift.schemas.errors import InputError, LimitError, first_line

SHAPEFILE_PARTS = (".shp", ".shx", ".dbf", ".prj", ".cpg")
SIGNATURES = {".shp": b"\x00\x00\x27\x0a", ".gpkg": b"SQLite format 3", ".fgb": b"fgb"}


def _layer(path: str, crs: Any, features: Iterable[tuple[Any, dict[str, Any]]]) -> Layer:
    spaces: tuple[str, ...] = (WGS84, OWN_CRS, PLAIN_PIXELS)
    if crs:
        try:
            parsed = pyproj.CRS(crs)
        except pyproj.exceptions.CRSError as error:
            raise InputError(f"{path} states a CRS that is not known: {str(crs)[:80]}") from error
        if not (parsed.is_engineering or parsed.name.startswith("Undefined")):
            spaces = (parsed.to_wkt(),)
    layer = Layer(path, spaces)
    for geometry, properties in features:
        if geometry is None or geometry.is_empty:
            layer.unreadable += 1
            continue
        row = {column_key(key): value for key, value in properties.items()}
        # Each point of a multipoint is an object; the parts of a multipolygon are one.
        parts = geometry.geoms if geometry.geom_type == "MultiPoint" else [geometry]
        layer.labels += [Label.of_row(part, row) for part in parts]
    if not layer.labels:
        layer.listed[None] = None
    return layer


def read_geojson(path: str, document: dict[str, Any]) -> Layer:
    if document["type"] == "FeatureCollection":
        features = document["features"] or []
    else:
        features = [document if document["type"] == "Feature" else {"geometry": document}]
    crs = ((document.get("crs") or {}).get("properties") or {}).get("name")
    shapes = (shape(f["geometry"]) if f.get("geometry") else None for f in features)
    properties = (f.get("properties") or {} for f in features)
    return _layer(path, crs, zip(shapes, properties, strict=True))


def read_geoparquet(path: str) -> Layer:
    import pyarrow as pa
    import pyarrow.parquet as pq

    data = files.read(path, limits.LABEL_FILE_BYTES)
    try:
        file = pq.ParquetFile(pa.BufferReader(data))
        if b"geo" not in (file.metadata.metadata or {}):
            raise NotLabelsError(f"{path} is Parquet with no geometry column (not GeoParquet).")
        groups = map(file.metadata.row_group, range(file.num_row_groups))
        if sum(group.total_byte_size for group in groups) > limits.LABEL_FILE_BYTES:
            raise LimitError(f"{path} unpacks to more than {limits.LABEL_FILE_BYTES >> 20} MiB.")
        rows = file.read().to_pylist()
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{path} is damaged: {first_line(error)}") from error
    geo = json.loads(file.metadata.metadata[b"geo"])
    column = geo["columns"][geo["primary_column"]]
    if column["encoding"].upper() != "WKB":
        raise InputError(f"{path} encodes geometry as {column['encoding']}; save it as WKB.")
    shapes = shapely.from_wkb([row.pop(geo["primary_column"]) for row in rows])
    return _layer(path, column.get("crs", WGS84), zip(shapes, rows, strict=True))


def _choose_layer(path: str, layers: list[str], wanted: str | None) -> str:
    if len(layers) == 1 and wanted is None:
        return layers[0]
    if wanted not in layers:
        raise InputError(f"{path} has the layers {', '.join(layers)}; name one with --layer.")
    return wanted


def read_ogr(path: str, layer: str | None) -> Layer:
    import pyogrio.raw

    with files.open_file(path) as file:
        # GDAL goes by content, and some of its formats name other files or hosts.
        if not file.read(16).startswith(SIGNATURES[files.suffix(path)]):
            raise InputError(f"{path} is damaged or is not a {files.suffix(path)} file.")
    if files.size(path) > limits.LABEL_FILE_BYTES:
        raise LimitError(f"{path} is larger than the limit of {limits.LABEL_FILE_BYTES >> 20} MiB.")
    with tempfile.TemporaryDirectory() as folder:
        local = path
        if files.is_remote(path):
            local = str(Path(folder, files.name(path)))
            stem = files.without_suffix(path)
            for part in filter(files.exists, {path, *(stem + end for end in SHAPEFILE_PARTS)}):
                files.filesystem(part).get_file(part, str(Path(folder, files.name(part))))
        try:
            names = [name for name, kind in pyogrio.list_layers(local) if kind]
            chosen = _choose_layer(path, names, layer)
            meta, _, wkb, columns = pyogrio.raw.read(local, layer=chosen, force_2d=True)
        except (pyogrio.errors.DataSourceError, pyogrio.errors.DataLayerError) as error:
            raise InputError(f"{path} is damaged: {first_line(error)}") from error
    values = dict(zip(meta["fields"], (column.tolist() for column in columns), strict=True))
    rows = ({key: column[i] for key, column in values.items()} for i in range(len(wkb)))
    return _layer(path, meta["crs"], zip(shapely.from_wkb(wkb), rows, strict=True))
