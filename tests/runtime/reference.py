"""Equation 7 as the paper states it, one window and one SVM at a time, beside the runtime.

Only the CNN's feature maps come from Torch; nothing comes from the graphs.
"""

import numpy as np

from skysift.geometry.pyramid import Pyramids
from skysift.runtime.runner import Rules, Run

TIE = 2e-3


def leave(network, pyramids, square, limit):
    """(stage, signed voter) at which the window stops, or None; and whether a vote was a near tie."""
    manifest, total, tie, view = network.manifest, 0.0, False, square
    crop = None
    for number, stage in enumerate(manifest.stages):
        net = manifest.nets[stage.net]
        if stage.reads == "box":
            before = manifest.stages[number - 1]
            box = (
                network.read_crops(before.net, crop).boxes[0, before.block] * view[2]
                + view[[0, 1, 0, 1]]
            )
            centre = np.clip(
                (box[:2] + box[2:]) / 2, square[:2] - square[2] / 2, square[:2] + square[2] / 2
            )
            view = np.array(
                [
                    *centre,
                    np.clip(max(box[2:] - box[:2]) * net.context, square[2] / 8, square[2] * 2),
                ]
            )
        crop = pyramids.cut(np.zeros(1, int), view[None], net.size)
        maps = [tap[0] for tap in network.taps(stage.net, crop, stage.block + 1)]

        def margin(index, maps=maps):
            svm, weights = manifest.svms[index], network.svm_weights[index]
            below = [1 / (1 + np.exp(-margin(other))) for other in svm.inputs]
            features = np.array(below) if svm.inputs else maps[svm.block][list(svm.maps)].ravel()
            return float(features @ weights[:-1] + weights[-1])

        for turn, voter in enumerate(stage.voters, 1):
            output = voter.platt.slope * margin(voter.svm) + voter.platt.shift
            for threshold, sign in ((voter.accept_above, 1), (voter.reject_below, -1)):
                if threshold is not None:
                    tie |= abs(output - threshold) < TIE
                    total += sign * voter.weight * (sign * output > sign * threshold)
            if abs(total) > limit:
                return (number, turn if total > 0 else -turn), tie
    return None, tie


def compare_with_equation_7(detector, network, tile, limit):
    exits = {}

    def note(visit):
        for square, code in zip(visit.entered.squares, visit.exits, strict=True):
            exits[tuple(square)] = (visit.stage, int(code)) if code else None

    Run(
        detector.manifest, detector.backend, [tile], Rules(limit, drop_duplicates=False), note
    ).finish()
    pyramids = Pyramids.of([tile.pixels], detector.manifest.scan.depth)
    ties = different = 0
    for square, got in exits.items():
        wanted, tie = leave(network, pyramids, np.array(square), limit)
        ties += got != wanted and tie
        different += got != wanted and not tie
    return {
        "windows": len(exits),
        "exits": len(set(exits.values())),
        "ties": ties,
        "different": different,
    }
