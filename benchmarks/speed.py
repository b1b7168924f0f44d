"""The whole `detect` command beside the tuned peer, in turn, on 1,000 images.

python benchmarks/speed.py MODEL IMAGES yolo26n.onnx WORK

The peer is YOLO26n on bare onnxruntime, one thread a core, each JPEG decoded by OpenCV at quarter
size, with no post-processing. Both are timed as whole processes.
"""

import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"


def peer_session(graph):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    return onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])


def peer(graph, folder):
    import cv2

    cv2.setNumThreads(1)
    session = peer_session(graph)

    def one(path):
        pixels = cv2.imread(str(path), cv2.IMREAD_REDUCED_COLOR_4)
        session.run(None, {"images": cv2.dnn.blobFromImage(pixels, 1 / 255, swapRB=True)})

    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        list(pool.map(one, sorted(Path(folder).iterdir())))


def main(model, images, graph, work):
    import numpy as np
    from common import measured, repeated, show, skysift

    from skysift.formats.probe import probe
    from skysift.runtime import Detector
    from skysift.runtime.detector import Settings
    from skysift.schemas.values import Source

    sources = sorted(Path(images).glob("*.jpg"))
    folder = repeated(sources, 1000, Path(work, "thousand"))
    rows = []
    for turn in range(3):
        theirs = measured([sys.executable, __file__, "peer", graph, folder])[1]
        ours = skysift("detect", model, folder, "-o", Path(work, "found.csv"), "--overwrite")[
            "wall"
        ]
        rows.append({"turn": turn + 1, "peer_s": theirs, "skysift_s": ours, "ratio": theirs / ours})
    show("Whole command, 1,000 images", rows)

    detector, session, times = Detector.load(model, "cpu"), peer_session(graph), []
    blob = np.zeros((1, 3, 640, 640), np.float32)
    for path in sources * 2:
        view = detector.view(Source.of(probe(str(path.resolve()))), Settings())
        marks = [time.perf_counter()]
        tile = view.tile()
        marks.append(time.perf_counter())
        detector.merge(view, detector.scan([tile], Settings())[0])
        marks.append(time.perf_counter())
        session.run(None, {"images": blob})
        times.append(np.diff([*marks, time.perf_counter()]))
    decode, ours, theirs = np.mean(times[len(sources) :], axis=0) * 1000
    show(
        "One core, ms an image",
        [{"decode": decode, "model": ours, "yolo26n_network": theirs, "ratio": theirs / ours}],
    )
    one = min(
        skysift("detect", model, sources[0], "-o", Path(work, "one.csv"), "--overwrite")["wall"]
        for _ in range(3)
    )
    usage = min(measured([sys.executable, "-m", "skysift.cli", "--help"])[1] for _ in range(3))
    show("Start to exit, seconds", [{"one_image": one, "help": usage}])


if __name__ == "__main__":
    peer(*sys.argv[2:]) if sys.argv[1] == "peer" else main(*sys.argv[1:])
