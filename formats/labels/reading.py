"""Recognising a label file's format."""

from collections.abc import Callable

import shapely

from skysift.formats import files
from skysift.formats.labels import coco, lines, table, vector, voc
from skysift.formats.labels.layer import Layer, NotLabelsError
from skysift.formats.text import read_json
from skysift.schemas.errors import InputError, SkysiftError, first_line

SUFFIXES = frozenset(
    {".csv", ".tsv", ".txt", ".json", ".geojson", ".xml", ".parquet", ".geoparquet"}
    | vector.SIGNATURES.keys()
)
GEOJSON_TYPES = ("FeatureCollection", "Feature", "Polygon", "MultiPolygon", "Point", "MultiPoint")


def _read_json(path: str) -> Layer:
    document = read_json(path) or {"type": "FeatureCollection", "features": []}
    if isinstance(document, dict) and document.get("type") in GEOJSON_TYPES:
        return vector.read_geojson(path, document)
    if isinstance(document, dict) and "images" in document:
        return coco.read_coco(path, document)
    raise NotLabelsError(f'{path} is neither GeoJSON (no "type") nor COCO (no "images").')


def _read_txt(path: str, names: Callable[[str], dict[int, str]]) -> Layer:
    try:
        return lines.read_lines(path, names)
    except NotLabelsError as error:
        try:  # spreadsheets save tab-separated tables as .txt
            return table.read_csv(path)
        except NotLabelsError:
            raise error from None


def read_layer(
    path: str, layer: str | None = None, names: Callable[[str], dict[int, str]] = lines.names_near
) -> Layer:
    kind = files.suffix(path)
    try:
        if kind in (".csv", ".tsv"):
            return table.read_csv(path)
        if kind in (".json", ".geojson"):
            return _read_json(path)
        if kind == ".txt":
            return _read_txt(path, names)
        if kind == ".xml":
            return voc.read_voc(path)
        if kind in (".parquet", ".geoparquet"):
            return vector.read_geoparquet(path)
        if kind in vector.SIGNATURES:
            return vector.read_ogr(path, layer)
    except SkysiftError:
        raise
    # The readers walk documents as their formats define them; these mean that one is otherwise.
    except KeyError as error:
        raise InputError(f"{path}: an entry has no {first_line(error)}.") from error
    except (
        ValueError,
        TypeError,
        AttributeError,
        IndexError,
        OverflowError,
        RecursionError,
        shapely.errors.ShapelyError,
    ) as error:
        raise InputError(f"{path}: an entry is malformed ({first_line(error)}).") from error
    raise InputError(f"{path} is no known kind of label file ({', '.join(sorted(SUFFIXES))}).")
