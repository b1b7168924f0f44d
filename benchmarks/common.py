"""What the benchmarks share."""

import csv
import json
import os
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import cv2
import numpy as np
import psutil
import rasterio
from affine import Affine

from skysift.cli.console import table

COMMAND = [sys.executable, "-m", "skysift.cli"]
FIGURES = Path(__file__).parents[1] / "docs" / "figures"
GRID, CRS = Affine(0.5, 0, 500_000, 0, -0.5, 5_500_000), "EPSG:32631"


def measured(command):
    """Run a command: its stdout, its wall seconds and its peak resident megabytes."""
    start, peak = time.perf_counter(), 0
    with subprocess.Popen(
        list(map(str, command)), stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True
    ) as process:
        watched = psutil.Process(process.pid)
        while True:
            try:
                out = process.communicate(timeout=0.05)[0]
                break
            except subprocess.TimeoutExpired:
                peak = max(peak, watched.memory_info().rss)
    if process.returncode:
        raise SystemExit(f"{' '.join(map(str, command))} failed")
    return out, time.perf_counter() - start, peak / 2**20


def skysift(*arguments):
    """A command's summary, with the whole process's `wall` seconds and `peak_mb`."""
    out, seconds, peak = measured([*COMMAND, *arguments, "--json"])
    return json.loads(out) | {"wall": seconds, "peak_mb": peak}


@contextmanager
def started(*arguments):
    with subprocess.Popen(
        [*COMMAND, *map(str, arguments)], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def wait_until(condition):
    for _ in range(6000):
        if condition():
            return
        time.sleep(0.01)
    raise SystemExit("Timed out")


@contextmanager
def serving(model):
    """A server's process and its port, on loopback."""
    with socket.socket() as spare:
        spare.bind(("127.0.0.1", 0))
        port = spare.getsockname()[1]

    def listening():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with started("serve", model, "--port", port) as process:
        wait_until(listening)
        yield process, port


def write_raster(path, images, across, **options):
    """A JPEG-compressed GeoTIFF of so many images a side, unless it is there already."""
    if path.exists():
        return path
    pixels = [cv2.imread(str(image), cv2.IMREAD_COLOR_RGB).transpose(2, 0, 1) for image in images]
    step, options = pixels[0].shape[1], options | {"compress": "jpeg", "photometric": "ycbcr"}
    side = across * step
    with rasterio.open(path, "w", "GTiff", side, side, 3, CRS, GRID, "uint8", **options) as out:
        for row in range(across):
            strip = np.dstack([pixels[(row * across + i) % len(pixels)] for i in range(across)])
            out.write(strip, window=((row * step, (row + 1) * step), (0, side)))
    return path


def label_rows(path):
    with open(path) as file:
        return list(csv.reader(file))


def labelled(data, split):
    """The arguments for DATA/split: with split.csv if there is one, or labels beside the images."""
    labels = data / f"{split}.csv"
    return [data / split, *(["--labels", labels] if labels.exists() else [])]


def repeated(sources, count, folder):
    """A folder of `count` files that are the sources over and over, under new names."""
    folder.mkdir(parents=True, exist_ok=True)
    for i in range(count):
        source = sources[i % len(sources)]
        if not (link := folder / f"{i:06d}{source.suffix}").exists():
            os.symlink(source.resolve(), link)
    return folder


def show(title, rows):
    print(
        f"\n{title}\n{table([{k: v.item() if isinstance(v, np.generic) else v for k, v in row.items()} for row in rows])}",
        flush=True,
    )


def figure(rows, columns):
    import matplotlib

    matplotlib.use("Agg")
    from matplotlib import pyplot

    return pyplot.subplots(rows, columns, figsize=(4.3 * columns, 3.4 * rows), layout="constrained")


def save(picture, name):
    FIGURES.mkdir(exist_ok=True)
    picture.savefig(FIGURES / name, dpi=80)
