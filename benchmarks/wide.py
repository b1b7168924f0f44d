"""Every command and interface on a small input and on ten times as much.

python benchmarks/wide.py WORK AIRCRAFT_MODEL AIRCRAFT TREES_MODEL TREES

Commands are timed as whole processes, and the others once they are warm.
"""

import csv
import http.client
import sys
import time
from pathlib import Path

import apache_beam as beam
import cv2
import numpy as np
import rasterio
from apache_beam.runners.portability.fn_api_runner import FnApiRunner
from common import CRS, GRID, label_rows, repeated, serving, show, skysift, write_raster

from skysift.formats.probe import probe
from skysift.formats.results import WRITERS, Layout, write_results
from skysift.pipelines import Detect
from skysift.pipelines.jobs import in_threads
from skysift.runtime import Detector
from skysift.runtime.detector import cores
from skysift.schemas.values import Detections

FEW = 24
STORED = 120
"""Enough for a shard on each core, below which the miner's memory still grows."""
ROWS = []


def compare(job, unit, run, small):
    """`run` takes a size, and gives a summary with `wall`, or nothing to be timed here."""
    results = []
    for size in (small, 10 * small):
        start = time.perf_counter()
        result = run(size)
        results.append(result or {"wall": time.perf_counter() - start})
    seconds = [result["wall"] for result in results]
    ROWS.append(
        {
            "job": job,
            "small": f"{results[0].get(unit, small):,.0f} {unit}",
            "seconds": seconds[0],
            "tenfold": seconds[1],
            "growth": seconds[1] / seconds[0],
            "peak_mb": " ".join(f"{r['peak_mb']:.0f}" for r in results if "peak_mb" in r),
        }
    )
    print(ROWS[-1], results[1].get(unit, ""), file=sys.stderr, flush=True)


def labelled_copies(data, count, work):
    sources = sorted((data / "test").iterdir())[:FEW]
    header, *labels = label_rows(data / "test.csv")
    folder = repeated(sources, count, work / f"labelled{count}")
    copies = [
        [f"{i:06d}.jpg", *row[1:]]
        for i in range(count)
        for row in labels
        if row[0] == sources[i % FEW].name
    ]
    with (folder / "labels.csv").open("w", newline="") as file:
        csv.writer(file).writerows([header, *copies])
    return folder


def small_tiles(images, folder):
    folder.mkdir(exist_ok=True)
    for n, image in enumerate(images[:10]):
        pixels = cv2.imread(str(image))
        for y, x in np.mgrid[:2560:256, :2560:256].reshape(2, -1).T:
            cv2.imwrite(str(folder / f"{n}-{y}-{x}.jpg"), pixels[y : y + 256, x : x + 256])
    return sorted(folder.iterdir())


def forest(trees, tiles, path):
    """A raster of so many tiles of trees, 100 to a row."""
    sources = []
    for source in sorted((trees / "test").glob("*.tif")):
        with rasterio.open(source) as dataset:
            sources.append(dataset.read())
    grid, side = GRID * GRID.scale(1.2), 256
    with rasterio.open(
        path, "w", "GTiff", 100 * side, tiles // 100 * side, 4, CRS, grid, "uint8",
        tiled=True, bigtiff="yes", photometric="minisblack",
    ) as out:  # fmt: skip
        for row in range(tiles // 100):
            strip = np.dstack([sources[(100 * row + i) % len(sources)] for i in range(100)])
            out.write(strip, window=((row * side, (row + 1) * side), (0, 100 * side)))
    return path


def commands(work, model, aircraft, trees_model, trees):
    images = sorted((aircraft / "test").iterdir())

    def run(*arguments, to):
        return skysift(*arguments, "-o", work / to, "--overwrite")

    def copies(count):
        return labelled_copies(aircraft, count, work)

    tiles, report = small_tiles(images, work / "tiles"), work / "report.html"
    compare("ingest", "images", lambda n: run("ingest", copies(n), to=f"store{n}"), STORED)
    compare(
        "mine --count all",
        "images",
        lambda n: run("mine", model, work / f"store{n}", "--count", "all", to="samples"),
        STORED,
    )
    jobs = {
        "train --effort 0.02": lambda n: run("train", copies(n), "--effort", 0.02, to="model"),
        "evaluate": lambda n: skysift("evaluate", model, copies(n)),
        "evaluate --report": lambda n: skysift("evaluate", model, copies(n), "--report", report),
        "detect": lambda n: run("detect", model, copies(n), to="found.csv"),
        "detect --preview": lambda n: run("detect", model, copies(n), "--preview", to="found.csv"),
    }  # fmt: skip
    for name, job in jobs.items():
        compare(name, "images", job, FEW)
    compare(
        "detect, 256 px tiles",
        "images",
        lambda n: run("detect", model, repeated(tiles, n, work / f"tiles{n}"), to="found.csv"),
        1000,
    )
    compare(
        "detect, a striped GeoTIFF",
        "megapixels",
        lambda n: run(
            "detect", model, write_raster(work / f"{n}.tif", images, round(n**0.5)), to="found.gpkg"
        ),
        9,
    )
    compare(
        "detect --threshold 0, trees",
        "detections",
        lambda n: run(
            "detect", trees_model, forest(trees, n, work / "forest.tif"), "--threshold", 0, to="found.gpkg"
        ),
        1000,
    )  # fmt: skip
    (work / "forest.tif").unlink()


def writers(work):
    image, rng = probe(str(work / "9.tif")), np.random.default_rng(0)
    corners = rng.uniform(0, 7000, (1_000_000, 2))
    found = Detections(
        np.hstack([corners, corners + 20]), rng.random(len(corners)), np.zeros(len(corners), int)
    )
    for kind in WRITERS:
        layout = Layout.of(kind, [image], ("tree",), "model")

        def write(count, layout=layout):
            write_results(f"{work}/written{layout.kind}", layout, [(image, found[:count])])

        write(10)
        compare(f"writing {kind}", "detections", write, 100_000)


def interfaces(model, aircraft):
    images, detector = sorted((aircraft / "test").iterdir())[:FEW], Detector.load(model)
    detector.warm_up()

    def threaded(count):
        list(in_threads(detector.detect, images * (count // FEW)))

    def transform(count):
        with beam.Pipeline(FnApiRunner()) as pipeline:
            paths = list(map(str, images * (count // FEW)))
            _ = pipeline | beam.Create(paths) | Detect(model, threads=cores())

    compare("Detector, a thread a core", "images", threaded, FEW)
    compare("Beam's Detect", "images", transform, FEW)
    with serving(model) as (_, port):

        def post(path):
            connection = http.client.HTTPConnection("127.0.0.1", port)
            connection.request("POST", "/detect", path.read_bytes())
            assert connection.getresponse().status == 200
            connection.close()

        def posted(count):
            list(in_threads(post, images * (count // FEW), 4))

        compare("HTTP, four clients", "images", posted, FEW)


if __name__ == "__main__":
    work, model, aircraft, trees_model, trees = (Path(x).resolve() for x in sys.argv[1:])
    work.mkdir(parents=True, exist_ok=True)
    commands(work, model, aircraft, trees_model, trees)
    writers(work)
    interfaces(model, aircraft)
    show("Small and tenfold", ROWS)
