"""What the default model's early exits save, and whether the runtime follows equation 7.

python benchmarks/exits.py MODEL DATA
"""

import sys
from functools import partial
from pathlib import Path

import numpy as np
from common import show

from skysift.evaluation.metrics import Found, Truth, judge
from skysift.geometry.boxes import scaled
from skysift.geometry.suppression import suppress
from skysift.geometry.tiles import Tile
from skysift.pipelines.inputs import Data, read_labelled
from skysift.pipelines.jobs import in_threads
from skysift.runtime import Detector
from skysift.runtime.detector import Settings
from skysift.runtime.runner import SECONDS, WINDOWS, Rules, Run
from skysift.schemas.values import Source, no_progress
from skysift.training.network import Network

sys.path.append(str(Path(__file__).parents[1]))
from tests.runtime.reference import compare_with_equation_7


def test_split(detector, data, every=1):
    """The tiles of a one-class set's test split, and its labels in working pixels."""
    items = read_labelled(
        Data.of(data / "test", labels=str(data / "test.csv")), no_progress
    ).images[::every]
    views = [detector.view(Source.of(item.image), Settings()) for item in items]
    truth = [
        Truth(
            scaled(x.objects.boxes, view.scale),
            np.full(n := len(x.objects), i),
            np.zeros(n, int),
            x.objects.ignored,
        )
        for i, (x, view) in enumerate(zip(items, views, strict=True))
    ]
    return [view.tile() for view in views], Truth.join(truth)


def judged(boxes, images, scores, truth, overlap):
    found = Found(boxes, images, np.zeros(len(boxes), int), scores, np.ones(len(boxes), bool))
    return judge(found[suppress(boxes, scores, overlap, images)], truth, 1)


def scan(detector, tiles, truth, rules, observe=None, threads=1):
    def one(image):
        run = Run(
            detector.manifest,
            detector.backend,
            [tiles[image]],
            rules,
            observe and partial(observe, image),
        )
        return run.finish(), run.counts

    windows, counts = zip(*in_threads(one, range(len(tiles)), threads), strict=True)
    images = np.repeat(np.arange(len(tiles)), list(map(len, windows)))
    boxes, scores = (
        np.concatenate([getattr(w, key) for w in windows]) for key in ("boxes", "scores")
    )
    return judged(boxes, images, scores, truth, detector.manifest.overlap), np.sum(counts, axis=0)


def check_equation_7(detector, model, tiles, truth):
    """On every window of the 400 px square round the first label."""
    x, y = np.maximum(truth.boxes[0, :2] - 200, 0).astype(int)
    tile = Tile.whole(tiles[0].pixels[y : y + 400, x : x + 400])
    floats = Detector.load(model, "cpu", int8=False)
    result = compare_with_equation_7(
        floats, Network.load(model), tile, detector.manifest.vote_limit
    )
    show("The runtime against equation 7, window by window", [result])


def main(model, data):
    detector = Detector.load(model, "cpu")
    tiles, truth = test_split(detector, Path(data))
    work = np.array([stage.multiply_adds for stage in detector.manifest.stages])
    rows = []
    for name, (own, rules) in {
        "default": (detector, Rules()),
        "default, in floats": (Detector.load(model, "cpu", int8=False), Rules()),
        "first exit only": (detector, Rules(exits=1)),
        "no early exit": (detector, Rules(None, 0, False)),
    }.items():
        verdicts, counts = scan(own, tiles, truth, rules)
        rows.append(
            {
                "path": name,
                "AP50": f"{verdicts.mean_average_precision()[0]:.4f}",
                "recall": verdicts.counts(0)["recall"],
                "multiply_adds_%": 100
                * counts[:, WINDOWS]
                @ work
                / (counts[0, WINDOWS] * work.sum()),
                "network_ms": 1000 * counts[:, SECONDS].sum() / len(tiles),
                "windows_by_stage": " ".join(f"{n:.0f}" for n in counts[:, WINDOWS] / len(tiles)),
            }
        )
    show("An image of the test split, on one core", rows)
    check_equation_7(detector, model, tiles, truth)


if __name__ == "__main__":
    main(*sys.argv[1:])
