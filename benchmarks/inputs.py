"""One scene in other encodings, and a raster labelled in one corner.

python benchmarks/inputs.py AIRCRAFT WORK EFFORT

The scenes are aircraft images laid side by side at 0.5 m. The corner is a quarter of its raster.
"""

import json
import sys
from pathlib import Path

import cv2
import numpy as np
import rasterio
import shapely
from affine import Affine
from common import CRS, GRID, label_rows, show, skysift
from rasterio.vrt import WarpedVRT

SIDE = 2560


def mosaic(data, split, names, across):
    """The images as one array, and their labels as polygons on the map."""
    pixels = np.zeros((len(names) // across * SIDE, across * SIDE, 3), np.uint8)
    corners = {name: (i % across * SIDE, i // across * SIDE) for i, name in enumerate(names)}
    for name, (x, y) in corners.items():
        pixels[y : y + SIDE, x : x + SIDE] = cv2.imread(
            str(data / split / name), cv2.IMREAD_COLOR_RGB
        )
    rows = [row for row in label_rows(data / f"{split}.csv") if row[0] in corners]
    return pixels, np.array([np.array(row[1:5], float) + corners[row[0]] * 2 for row in rows])


def write(path, pixels, transform=GRID, crs=CRS, **options):
    height, width, count = pixels.shape
    with rasterio.open(
        path,
        "w",
        "GTiff",
        width,
        height,
        count,
        crs,
        transform,
        pixels.dtype,
        tiled=True,
        **options,
    ) as out:
        out.write(pixels.transpose(2, 0, 1))
    return path


def write_labels(path, boxes):
    shapes = [
        shapely.affinity.affine_transform(shapely.box(*box), GRID.to_shapely()) for box in boxes
    ]
    features = [
        {"type": "Feature", "properties": {}, "geometry": s.__geo_interface__} for s in shapes
    ]
    path.write_text(
        json.dumps(
            {
                "type": "FeatureCollection",
                "crs": {"properties": {"name": CRS}},
                "features": features,
            }
        )
    )
    return path


def sixteen_bit(pixels):
    return pixels * np.uint16(13) + 200


def main(data, work, effort):
    work.mkdir(parents=True, exist_ok=True)
    whole, boxes = mosaic(data, "train", sorted(p.name for p in (data / "train").iterdir())[:64], 8)
    edge = 4 * SIDE
    labels = write_labels(work / "corner.geojson", boxes[boxes.max(axis=1) <= edge + 5])
    models = {}
    for name, pixels in {
        "cut out": whole[:edge, :edge],
        "in its corner": whole,
        "16-bit": sixteen_bit(whole[:edge, :edge]),
    }.items():
        models[name] = work / name
        skysift(
            "train",
            write(work / "train.tif", pixels),
            "--labels",
            labels,
            "-o",
            models[name],
            "--effort",
            effort,
            "--overwrite",
        )

    scene, boxes = mosaic(data, "test", sorted(p.name for p in (data / "test").iterdir())[:16], 4)
    labels, everywhere = (
        write_labels(work / "test.geojson", boxes),
        write_labels(work / "area.geojson", [[0, 0, edge, edge]]),
    )
    original, other = write(work / "test.tif", scene), work / "other.tif"

    def warped(crs):
        with (
            rasterio.open(original) as source,
            WarpedVRT(source, crs=crs, resampling=2, nodata=0) as view,
        ):
            return write(other, view.read().transpose(1, 2, 0), view.transform, crs, nodata=0)

    cases = [
        ("8-bit", "cut out", lambda: original),
        ("8-bit", "in its corner", lambda: original),
        ("16-bit", "16-bit", lambda: write(other, sixteen_bit(scene))),
        (
            "alpha",
            "cut out",
            lambda: write(
                other, np.dstack([scene, scene[..., 0] | 255]), photometric="rgb", alpha="yes"
            ),
        ),
        (
            "twice the resolution",
            "cut out",
            lambda: write(other, cv2.resize(scene, None, fx=2, fy=2), GRID * Affine.scale(0.5)),
        ),
        ("EPSG:4326", "cut out", lambda: warped("EPSG:4326")),
        ("EPSG:3857", "cut out", lambda: warped("EPSG:3857")),
    ]
    rows = []
    for name, model, make in cases:
        scores = skysift(
            "evaluate", models[model], make(), "--labels", labels, "--area", everywhere
        )
        rows.append(
            {
                "scene": name,
                "model": model,
                **{key: scores[key] for key in ("objects", "ap50", "f1")},
            }
        )
    show(f"Effort {effort}", rows)


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3])
