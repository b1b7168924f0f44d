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
from skysift.runtime.sessions import open_session
from skysift.schemas.errors import ModelError
from skysift.schemas.manifest import Manifest
from skysift.schemas.values import Array, Rect
from skysift.training import votes
from skysift.training.cnn import CLASSES, corners
from skysift.training.network import Network
from skysift.training.pruning import plan_work

LATTICE = Rect(0, 0, 9, 7)
TOLERANCE = 2e-3
INTEGER_TOLERANCE = 0.2
"""The root mean square of what 8-bit layers do to the margins, whose unit is the SVMs' own."""


def _ground(manifest: Manifest, grain: float = 25) -> tuple[Pyramids, Array]:
    """Blotches of every size, so that features of every size respond, and LATTICE's squares."""
    rng, bands = np.random.default_rng(0), len(manifest.imagery.bands)
    layers = [
        rng.normal(0, spread, (256 // n, 256 // n, bands)).repeat(n, 0).repeat(n, 1)
        for n, spread in ((1, grain), (4, grain), (16, 25))
    ]
    pixels = np.asarray(np.clip(120 + sum(layers), 0, 255), np.uint8)
    index = np.arange(LATTICE.width * LATTICE.height)
    return Pyramids.of([pixels], 1), tiles.window_squares(manifest.scan, 0, LATTICE, index)


def faithful(network: Network, number: int, graph: bytes) -> bool:
    """Whether a stage's 8-bit graph gives nearly the margins that Torch does."""
    manifest, stage = network.manifest, network.manifest.stages[number]
    pyramids, squares = _ground(manifest, grain=4)  # as in imagery; more would saturate the bytes
    crops = pyramids.cut(np.zeros(len(squares), np.int64), squares, manifest.nets[stage.net].size)
    inputs = (
        {"pixels": pyramids.region(0, 0, tiles.pixels_under(manifest.scan, LATTICE))}
        if stage.reads == "dense"
        else {"pixels": crops, "votes": np.zeros(len(crops), np.float32)}
    )
    (got,) = open_session(graph).run(["margins"], inputs | {"limit": np.array(1, np.float32)})
    wanted = network.read_crops(stage.net, crops).margins[:, [v.svm for v in stage.voters]]
    return bool(np.sqrt(np.mean((got.T - wanted) ** 2)) < INTEGER_TOLERANCE)


def check(network: Network, model: Model) -> None:
    """Raise ModelError unless each graph gives what Torch gives, window by window."""
    manifest, backend = network.manifest, HostBackend(model, int8=False)
    scan, (pyramids, squares) = manifest.scan, _ground(manifest)
    count = len(squares)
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
