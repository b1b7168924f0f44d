"""Small synthetic imagery with known objects, and ways to run the command."""

import csv
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest
import rasterio
from affine import Affine

SHARED = Path(__file__).parents[2] / "shared" / "data"
needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="../shared/data is absent")
UTM = "EPSG:32631"
METRES = 0.5
CLASSES = ("cross", "ring")
COMMAND = [sys.executable, "-m", "skysift.cli"]


def field(seed, width=512, height=512, spacing=85, drawn=CLASSES):
    """Crosses and rings among blobs and bars: the pixels, the boxes and the class names."""
    rng = np.random.default_rng(seed)
    coarse = rng.normal(100, 18, (height // 32 + 2, width // 32 + 2, 3))
    pixels = cv2.resize(coarse, (width, height), interpolation=cv2.INTER_CUBIC).clip(20, 200)
    boxes, names = [], []
    for top in range(8, height - 60, spacing):
        for left in range(8, width - 60, spacing):
            radius = int(rng.integers(14, 23))
            x, y = (int(edge + 24 + rng.integers(0, 24)) for edge in (left, top))
            colour, kind = rng.uniform(190, 250, 3).tolist(), rng.integers(5)
            if max(x + radius - width, y + radius - height) >= 0 or (
                kind < 2 and CLASSES[kind] not in drawn
            ):
                continue
            if kind == 0:
                cv2.rectangle(pixels, (x - radius, y - 3), (x + radius, y + 3), colour, -1)
                cv2.rectangle(pixels, (x - 3, y - radius), (x + 3, y + radius), colour, -1)
            elif kind == 1:
                cv2.circle(pixels, (x, y), radius - 2, colour, 4)
            elif kind == 2:
                cv2.line(pixels, (x - radius, y - radius), (x + radius, y + 4), colour, 5)
            elif kind == 3:
                cv2.circle(pixels, (x, y), radius // 3, colour, -1)
            if kind < 2:
                boxes.append([x - radius, y - radius, x + radius + 1, y + radius + 1])
                names.append(CLASSES[kind])
    pixels = (pixels + rng.normal(0, 3, pixels.shape)).clip(1, 254).astype(np.uint8)
    return pixels, np.array(boxes, float).reshape(-1, 4), names


def grid(x=0, y=0, metres=METRES):
    """The transform of a raster whose corner is that many metres east and south of the origin."""
    return Affine(metres, 0, 500_000 + x, 0, -metres, 4_800_000 - y)


def write_tif(path, pixels, transform=None, crs=UTM, mask=None, **options):
    pixels = np.atleast_3d(pixels)
    height, width, count = pixels.shape
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    profile = {"driver": "GTiff", "width": width, "height": height, "count": count} | options
    with rasterio.open(
        path, "w", dtype=pixels.dtype, crs=crs, transform=transform or grid(), **profile
    ) as out:
        out.write(pixels.transpose(2, 0, 1))
        if mask is not None:
            out.write_mask(mask)
    return Path(path)


def write_photo(path, pixels):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(cv2.imencode(Path(path).suffix, pixels[..., ::-1])[1].tobytes())
    return Path(path)


def write_csv(path, rows):
    with open(path, "w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([["image_path", "xmin", "ymin", "xmax", "ymax", "label"], *rows])
    return Path(path)


def write_set(folder, seeds, only=CLASSES, drawn=CLASSES):
    """GeoTIFFs far apart, with labels.csv among them."""
    rows = []
    for seed in seeds:
        pixels, boxes, names = field(seed, drawn=drawn)
        write_tif(folder / f"{seed}.tif", pixels, grid(1000 * seed))
        rows += [[f"{seed}.tif", *b, n] for b, n in zip(boxes, names, strict=True) if n in only]
    write_csv(folder / "labels.csv", rows)
    return folder


def read_csv(path):
    with open(path, newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def iou_matrix(a, b):
    sides = np.minimum(a[:, None, 2:], b[:, 2:]) - np.maximum(a[:, None, :2], b[:, :2])
    shared = sides.clip(0).prod(axis=2)
    return shared / (
        (a[:, 2:] - a[:, :2]).prod(1)[:, None] + (b[:, 2:] - b[:, :2]).prod(1) - shared
    )


def agreement(found, truth, level=0.5):
    """F1 of two sets of boxes that do not overlap among themselves."""
    return 2 * (iou_matrix(found, truth) >= level).any(axis=1).sum() / (len(found) + len(truth))


def skysift(*arguments, check=True, **options):
    """Run the command in a process of its own."""
    done = subprocess.run(
        [*COMMAND, *map(str, arguments)], capture_output=True, text=True, timeout=120, **options
    )
    assert "Traceback" not in done.stderr, done.stderr
    assert not check or done.returncode == 0, done.stderr
    return done
