"""Guessing which part of a large raster was labelled."""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np
import shapely

from skysift.formats.georeference import WGS84, shapes_to_map
from skysift.formats.results import csv_bytes
from skysift.geometry.boxes import centres, longer_sides
from skysift.schemas.values import Image, LabelledImage, Objects

FEW_IMAGES = 4
MOSTLY = 0.7


def _is_large(image: Image, labelled_images: int) -> bool:
    """People label the tiles and photos of a set from edge to edge, but not a lone orthophoto."""
    side = max(image.width, image.height)
    lone, always = (1500, 4096) if image.transform else (3000, 10_000)
    return side > (lone if labelled_images <= FEW_IMAGES else always)


def labelled_part(image: Image, objects: Objects, labelled_images: int) -> Any:
    """An outline round each group of labels, or None if the whole image counts."""
    if not len(objects) or not _is_large(image, labelled_images):
        return None
    from scipy.spatial import KDTree  # slow to import

    xy = centres(objects.boxes)
    size = max(float(np.median(longer_sides(objects.boxes))), 16)
    gap = np.percentile(KDTree(xy).query(xy, 2)[0][:, 1], 95) if len(xy) > 1 else 0
    # Labels in touching cells are one group.
    cell = max(8 * size, 2 * gap, max(image.width, image.height) / 32)
    cells = np.unique(xy // cell, axis=0) * cell
    groups = shapely.get_parts(
        shapely.union_all(shapely.box(*(cells - 1).T, *(cells + cell + 1).T))
    )
    boxes = shapely.box(*(objects.boxes + np.array([-1, -1, 1, 1]) * size / 2).T)
    tree = shapely.STRtree(shapely.points(xy))
    outlines = []
    for group in groups:
        hull = shapely.convex_hull(shapely.multipolygons(boxes[tree.query(group, "intersects")]))
        outlines.append(hull.envelope if hull.area > MOSTLY * hull.envelope.area else hull)
    whole = shapely.box(*image.rect)
    part = shapely.union_all(outlines).intersection(whole)
    return None if part.area > MOSTLY * whole.area else part


def area_layer(images: Sequence[LabelledImage]) -> tuple[str, bytes]:
    """The labelled areas as a file that QGIS opens and --area reads: its name and contents."""
    areas = [(x.image, shapely.box(*x.image.rect) if x.area is None else x.area) for x in images]
    if not all(image.crs for image, _ in areas):
        rows = [{"image_path": image.name, "geometry": area.wkt} for image, area in areas]
        return "labelled-area.csv", csv_bytes(rows)
    features = [
        {
            "type": "Feature",
            "properties": {"image_path": image.name},
            "geometry": shapely.orient_polygons(
                shapes_to_map(image, area, WGS84)
            ).__geo_interface__,
        }
        for image, area in areas
    ]
    document = {"type": "FeatureCollection", "features": features}
    return "labelled-area.geojson", json.dumps(document).encode()
