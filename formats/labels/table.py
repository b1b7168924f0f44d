"""CSV with corners, points or WKT, as programs and spreadsheets save it."""

import csv
import io
import re
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any

import numpy as np
import shapely

from skysift.formats.georeference import WGS84
from skysift.formats.labels.layer import (
    FRACTIONS,
    IMAGE_COLUMNS,
    OWN_CRS,
    PIXELS,
    Label,
    Layer,
    NotLabelsError,
    column_key,
    outline,
)
from skysift.formats.text import read_text
from skysift.schemas import limits
from skysift.schemas.errors import InputError, LimitError, first_line

csv.field_size_limit(limits.SMALL_FILE_BYTES)

CORNERS = [
    ("xmin", "ymin", "xmax", "ymax"),
    ("x1", "y1", "x2", "y2"),
    ("x0", "y0", "x1", "y1"),
    ("minx", "miny", "maxx", "maxy"),
    ("left", "top", "right", "bottom"),
]
QUAD = ("x1", "y1", "x2", "y2", "x3", "y3", "x4", "y4")
WKT = [("geometry",), ("wkt",), ("geom",), ("wktgeom",), ("thegeom",)]
DEGREES = [(x, y) for x in ("longitude", "lon", "long", "lng") for y in ("latitude", "lat")]
POINTS = [("x", "y"), ("easting", "northing"), ("col", "row")]
LAYOUTS: list[tuple[str, ...]] = [QUAD, *CORNERS, *WKT, *POINTS, *DEGREES]
BLANKS = ("", "na", "n/a", "#n/a", "nan", "null", "none", "-")
TITLE_ROWS = 50


def _rows(path: str, text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True)
    try:
        for row in reader:
            if any(cells := [cell.strip() for cell in row]):
                yield reader.line_num, cells
    except csv.Error as error:
        raise InputError(f"{path}, line {reader.line_num}: {error}.") from error


def _header(path: str, text: str) -> tuple[str, int, list[str], tuple[str, ...]]:
    """The delimiter, the header's line, its column keys, and the columns that hold geometry."""
    head = text[: 1 << 16]
    for delimiter in ",;\t|":
        for line, cells in islice(_rows(path, head, delimiter), TITLE_ROWS):
            keys = list(map(column_key, cells))
            if layout := next((c for c in LAYOUTS if set(c) <= set(keys)), None):
                return delimiter, line, keys, layout
    raise NotLabelsError(
        f"{path} has no header with coordinates: it needs the columns xmin, ymin, xmax and ymax, "
        "or x and y, or longitude and latitude, or geometry (WKT)."
    )


def _number_reader(
    path: str, cells: list[tuple[int, str]], delimiter: str
) -> Callable[[str], float]:
    """Settle, for the file as a whole, whether its comma or its point is the decimal mark."""
    marks = set()
    doubtful = None
    for line, cell in cells:
        if "," in cell or "." in cell:
            last = "," if cell.rfind(",") > cell.rfind(".") else "."
            if cell.count(last) > 1:
                marks.add(",."[last == ","])
            elif re.fullmatch(r"[+-]?[1-9]\d{0,2}[.,]\d{3}", cell):
                doubtful = doubtful or (line, cell, last)
            else:
                marks.add(last)
        elif len(cell) > 3 and cell.isdecimal():
            marks.add("")  # a thousand with no separator: this file does not group digits
    if doubtful and not marks and (doubtful[2] == "," or delimiter != ","):
        raise InputError(
            f"{path}, line {doubtful[0]}: {doubtful[1]} could be a decimal or have a thousands "
            "separator. Save the file without thousands separators."
        )
    grouping = {".": ",", ",": "."}.get("".join(marks), "")
    table = str.maketrans({",": ".", "−": "-"} | dict.fromkeys(f" \u00a0\u202f'’{grouping}", ""))
    return lambda cell: float(cell.translate(table))


def _from_wkt(text: str) -> Any:
    if text.upper().count("GEOMETRYCOLLECTION") > limits.NESTING:
        raise LimitError(f"more than {limits.NESTING} nested geometries")
    if text.startswith(("[", "(")):  # a list of corners, as Python prints one
        xy = [float(number) for number in re.findall(r"-?[\d.]+(?:e[+-]?\d+)?", text)]
        return shapely.MultiPoint(list(zip(xy[::2], xy[1::2], strict=True))).convex_hull
    with np.errstate(all="ignore"):  # what is not finite is refused later
        return shapely.from_wkt(text)


def read_csv(path: str) -> Layer:
    text = read_text(path)
    if not text.strip():
        return Layer(path, (PIXELS,), listed={None: None})
    delimiter, header_line, keys, layout = _header(path, text)
    if layout == ("x", "y") and ({"w", "h"} <= set(keys) or {"width", "height"} <= set(keys)):
        raise InputError(
            f"{path}: x and y with a width and height could be a corner, a centre or a point. "
            "Give xmin, ymin, xmax and ymax, or x and y alone."
        )
    if twice := [key for key in layout if keys.count(key) > 1]:
        raise InputError(f"{path} has two columns named {twice[0]}.")
    rows = []
    for line, cells in _rows(path, text, delimiter):
        if line <= header_line or cells[0].startswith("#") or _repeats(cells, keys):
            continue
        if any(cells[len(keys) :]):
            raise InputError(f"{path}, line {line}: {len(cells)} cells under {len(keys)} columns.")
        rows.append((line, dict(zip(keys, map(_unescaped, cells), strict=False))))
    cells_read = [(line, row.get(key, "")) for line, row in rows for key in layout]
    number = float if layout in WKT else _number_reader(path, cells_read, delimiter)

    named = any(key in keys for key in IMAGE_COLUMNS)
    layer = Layer(path, (WGS84,) if layout in DEGREES else (PIXELS, OWN_CRS, WGS84))
    for line, row in rows:
        values = [row.pop(key, "") for key in layout]
        label = Label.of_row(None, row)
        if all(value.lower() in BLANKS for value in values):
            if label.image:
                layer.listed.setdefault(label.image)
            continue
        try:
            label.geometry = _geometry(layout, values, number)
        except (ValueError, NotImplementedError, shapely.errors.ShapelyError) as error:
            shown = ", ".join(value[:40] for value in values)
            raise InputError(
                f"{path}, line {line}: cannot read {', '.join(layout)} from {shown!r} "
                f"({first_line(error)[:80]})."
            ) from error
        if named and label.image is None:
            raise InputError(f"{path}, line {line}: the row names no image.")
        if row.get("width", "").isdecimal() and row.get("height", "").isdecimal():
            layer.listed[label.image] = float(row["width"]), float(row["height"])
        layer.labels.append(label)
    if not rows:
        layer.listed[None] = None
    if layout in CORNERS and 0 < max((max(x.geometry) for x in layer.labels), default=0) <= 1:
        layer.spaces = (FRACTIONS,)
    return layer


def _repeats(cells: list[str], keys: list[str]) -> bool:
    """Whether a row is the header again, as where files were joined."""
    return column_key(cells[0]) == keys[0] and list(map(column_key, cells)) == keys


def _unescaped(cell: str) -> str:
    """Without the apostrophe that keeps a spreadsheet from running text as a formula."""
    return cell[1:] if cell.startswith(("'=", "'+", "'-", "'@")) else cell


def _geometry(layout: tuple[str, ...], values: list[str], number: Callable[[str], float]) -> Any:
    if layout in WKT:
        return _from_wkt(values[0])
    xy = [number(value) for value in values]
    if layout == QUAD:
        return outline(xy)
    return shapely.Point(xy) if len(xy) == 2 else tuple(xy)
