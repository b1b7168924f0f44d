"""Every speed target beside its peer, in turn, with the same threads.

python benchmarks/speed.py WORK YOLO_PYTHON AIRCRAFT_MODEL AIRCRAFT TREES_MODEL TREES

YOLO_PYTHON is that of the environment with Ultralytics and SAHI. The images are the test splits'.
"""

import subprocess
import sys
import time
from pathlib import Path

import cv2
import numpy as np
from common import COMMAND, label_rows, measured, repeated, show, skysift, write_raster
from peers import session

from skysift.formats.probe import probe
from skysift.runtime import Detector
from skysift.runtime.detector import Settings
from skysift.runtime.runner import SECONDS, WINDOWS
from skysift.schemas.values import Source

HERE = Path(__file__).parent
BLOCK = 640


def without_objects(data, folder):
    """Images as large as the others, each made of 16 blocks of theirs that hold no label."""
    labels, blocks = label_rows(data / "test.csv")[1:], []
    for path in sorted((data / "test").iterdir()):
        own = np.array([row[1:5] for row in labels if row[0] == path.name], float)
        pixels = cv2.imread(str(path))
        for at in np.mgrid[:2560:BLOCK, :2560:BLOCK].reshape(2, -1).T:
            if not ((own[:, 2:] > at) & (own[:, :2] < at + BLOCK)).all(axis=1).any():
                blocks.append(pixels[at[1] : at[1] + BLOCK, at[0] : at[0] + BLOCK])
    folder.mkdir(exist_ok=True)
    for n in range(len(blocks) // 16):
        rows = [np.hstack(blocks[i : i + 4]) for i in range(16 * n, 16 * n + 16, 4)]
        cv2.imwrite(str(folder / f"{n}.jpg"), np.vstack(rows))
    return sorted(folder.iterdir())


def model_time(model, paths, graph):
    """One core, an image at a time: all that follows decoding, against the peer's network alone."""
    detector, peer, settings = Detector.load(model, "cpu"), session(graph), Settings()
    blob = np.zeros(peer.get_inputs()[0].shape, np.float32)
    views = [detector.view(Source.of(probe(str(path.resolve()))), settings) for path in paths]
    turns = []
    for _ in range(4):
        marks, counts = [time.perf_counter()], 0
        tiles = [view.tile() for view in views]
        marks.append(time.perf_counter())
        for view, tile in zip(views, tiles, strict=True):
            found, own = detector.scan([tile], settings)
            detector.merge(view, found)
            counts += own / len(views)
        marks.append(time.perf_counter())
        for _ in views:
            peer.run(None, {"images": blob})
        turns.append(np.diff([*marks, time.perf_counter()]) * 1000 / len(views))
    decode, ours, theirs = np.median(turns[1:], axis=0)
    return {
        "decode_ms": decode,
        "model_ms": ours,
        "yolo26n_ms": theirs,
        "ratio": theirs / ours,
        "windows": " ".join(f"{n:.0f}" for n in counts[:, WINDOWS]),
        "graph_ms": " ".join(f"{1000 * s:.1f}" for s in counts[:, SECONDS]),
    }


def main(work, yolo, model, aircraft, trees_model, trees):
    work.mkdir(parents=True, exist_ok=True)
    if not (work / "yolo640.onnx").exists():
        subprocess.run([yolo, HERE / "yolo.py", "export", work], check=True, capture_output=True)
    images = sorted((aircraft / "test").iterdir())
    cases = {
        "aircraft": (model, images, work / "yolo640.onnx"),
        "no objects": (model, without_objects(aircraft, work / "empty"), work / "yolo640.onnx"),
        "trees": (trees_model, sorted((trees / "test").glob("*.tif")), work / "yolo256.onnx"),
    }
    show("Model time", [{"images": name} | model_time(*case) for name, case in cases.items()])

    def detect(data, output="found.csv"):
        return skysift("detect", model, data, "-o", work / output, "--overwrite")

    def peer(*arguments):
        return measured([sys.executable, HERE / "peers.py", *arguments])[1]

    detect(images[0])  # numba compiles on the first run after an install
    folder, rows = repeated(images, 1000, work / "thousand"), []
    for turn in (1, 2):
        theirs, ours = peer("yolo", work / "yolo640.onnx", folder), detect(folder)
        rows.append((f"1,000 images, turn {turn}", "tuned YOLO26n", ours, theirs))
    rows.append(("1,000 images", "decoding alone", ours, peer("decode", folder)))
    each = float(measured([yolo, HERE / "yolo.py", "sahi", work, aircraft])[0].split()[-1])
    rows.append(("1,000 images", "SAHI, from 4 images", ours, 1000 * each))
    raster = write_raster(work / "large.tif", images, 19, tiled=True)
    theirs = peer("read", raster)
    rows.append(("2.4 Gpx GeoTIFF", "reading alone", detect(raster, "found.gpkg"), theirs))
    show(
        "Whole command",
        [
            {
                "job": job,
                "peer": name,
                "skysift_s": ours["wall"],
                "peer_s": theirs,
                "ratio": theirs / ours["wall"],
                "peak_mb": ours["peak_mb"],
            }
            for job, name, ours, theirs in rows
        ],
    )
    one = np.median([detect(images[0])["wall"] for _ in range(5)])
    usage = np.median([measured([*COMMAND, "--help"])[1] for _ in range(5)])
    show("Start to exit, seconds", [{"one_image": one, "help": usage}])


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
