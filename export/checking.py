"""Running exported graphs beside the Torch network that they came from."""

from typing import Any

import numpy as np
import torch
from scipy.special import expit

from skysift.geometry import tiles
from skysift.geometry.pyramid import Pyramids
from skysift.runtime.backends import HostBackend
from skysift.runtime.model import Model
from skysift.runtime.runner import OUTPUTS
from skysift.schemas.errors import ModelError
from skysift.schemas.values import Array, Rect
from skysift.training import votes
from skysift.training.cnn import CLASSES, corners
from skysift.training.network import Network
from skysift.training.pruning import plan_work

LATTICE = Rect(0, 0, 9, 7)
TOLERANCE = 2e-3


def _ground(bands: int) -> Array:
    """Blotches of every size, so that features of every size respond."""
    rng = np.random.default_rng(0)
    layers = [
        rng.normal(0, 25, (256 // n, 256 // n, bands)).repeat(n, 0).repeat(n, 1) for n in (1, 4, 16)
    ]
    return np.asarray(np.clip(120 + sum(layers), 0, 255), np.uint8)


def check(network: Network, model: Model) -> None:
    """Raise ModelError unless each graph gives what Torch gives, window by window."""
    manifest, backend = network.manifest, HostBackend(model)
    scan = manifest.scan
    pyramids = Pyramids.of([_ground(len(manifest.imagery.bands))], 1)
    count = LATTICE.width * LATTICE.height
    squares = tiles.window_squares(scan, 0, LATTICE, np.arange(count))
    carry: Any = None
    for number, (stage, work) in enumerate(
        zip(manifest.stages, plan_work(manifest, network.pruned_heads), strict=True)
    ):
        net = manifest.nets[stage.net]
        crops = pyramids.cut(np.zeros(count, np.int64), squares, net.size)
        reading = network.read_crops(stage.net, crops)
        box, certainty = reading.boxes[:, stage.block], reading.certainty[:, stage.block]
        if work.maps is not None:
            packed = network.pruned_heads[number]
            features = network.taps(stage.net, crops)[stage.block][:, work.maps].reshape(count, -1)
            head = torch.from_numpy(features @ packed[:, :-1].T + packed[:, -1])
            box, certainty = (
                corners(head, net.context).numpy(),
                head[:, CLASSES].softmax(1).amax(1).numpy(),
            )

        before = np.zeros(count, np.float32)
        if stage.reads == "dense":
            inputs = {"pixels": pyramids.region(0, 0, tiles.pixels_under(scan, LATTICE))}
        else:
            before += np.arange(count) % 3 - 1
            inputs = {"votes": before} | (
                {"carry": carry} if stage.reads == "carry" else {"pixels": crops}
            )
        names = [*OUTPUTS, "margins", *["carry_out"] * bool(number)]
        out = backend.run(number, inputs | {"limit": np.array(np.inf, np.float32)}, names)
        carry = out.get("carry_out")
        voting = [voter.svm for voter in stage.voters]
        score = expit(votes.log_odds(stage.score, reading.margins[:, stage.scorer])) * certainty
        pairs = {
            "margins": (out["margins"].T, reading.margins[:, voting]),
            "boxes": (out["box"], box),
            "scores": (out["score"], score),
        }
        for what, (got, wanted) in pairs.items():
            if got.shape != wanted.shape or not np.allclose(got, wanted, TOLERANCE, TOLERANCE):
                raise ModelError(f"Export failed: the {what} of {stage.file} differ from Torch's.")
        # The vote is checked on the graph's own margins, which rounding cannot set apart.
        reading.margins[:, voting] = out["margins"].T
        exits = backend.run(number, inputs | {"limit": np.array(1, np.float32)}, ["exit"])["exit"]
        if (exits != votes.cross(stage.voters, reading.margins, before, 1)[0]).sum() > 1:
            raise ModelError(f"Export failed: the votes of {stage.file} differ from equation 7.")
