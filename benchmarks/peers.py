"""What `speed.py` times as whole processes beside skysift, each with a thread a core.

python benchmarks/peers.py yolo GRAPH IMAGES | decode IMAGES | read RASTER
"""

import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"


def on_every_core(function, items):
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        for _ in pool.map(function, items):
            pass


def session(graph):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    return onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])


def decode(folder, then=len):
    """Each JPEG by OpenCV, at quarter size."""
    import cv2

    cv2.setNumThreads(1)
    on_every_core(
        lambda path: then(cv2.imread(str(path), cv2.IMREAD_REDUCED_COLOR_4)),
        sorted(Path(folder).iterdir()),
    )


def yolo(graph, folder):
    """The tuned peer: that, then YOLO26n on bare onnxruntime, with no post-processing."""
    from cv2.dnn import blobFromImage

    run = session(graph).run
    decode(folder, lambda x: run(None, {"images": blobFromImage(x, 1 / 255, swapRB=True)}))


def read(path, side=2560):
    import rasterio

    def one(corner):
        with rasterio.Env(GDAL_CACHEMAX=64 << 20), rasterio.open(path) as dataset:
            dataset.read(window=tuple((start, start + side) for start in corner))

    with rasterio.open(path) as dataset:
        height, width = dataset.shape
    on_every_core(one, [(y, x) for y in range(0, height, side) for x in range(0, width, side)])


if __name__ == "__main__":
    {"yolo": yolo, "decode": decode, "read": read}[sys.argv[1]](*sys.argv[2:])
