"""Tables 1 to 3 and Figures 3 to 5 of Pasquet et al., for a model of `--preset paper`.

python benchmarks/svm_paper.py MODEL DATA

It takes every third image of the test split.
"""

import sys
import time
from pathlib import Path

import numpy as np
from common import figure, save, show
from exits import check_equation_7, scan, test_split

from skysift.evaluation.metrics import HIT
from skysift.export.model import export
from skysift.geometry import tiles as tiling
from skysift.geometry.pyramid import Pyramids
from skysift.runtime import Detector
from skysift.runtime.runner import SECONDS, WINDOWS, Rules
from skysift.training import costs
from skysift.training.network import Network
from skysift.training.targets import ANY_SIDE, best_fits

GROUPS = {"1, 2": (1, 2), "3, 4": (3, 4), "5, 6": (5, 6), "7, 8, 9": (7, 8, 9)}


def only_fc2(model):
    """The same CNN with SVM_FC2 as its one voter after the dense stage: the paper's baseline."""
    network = Network.load(model)
    first, *_, last = network.manifest.stages
    voter = last.voters[0].model_copy(update={"svm": last.scorer})
    network.revise(stages=(first, last.model_copy(update={"reads": "window", "voters": (voter,)})))
    return Detector(export(network), "cpu")


def seconds_unshared(model, tile):
    """The first stage's time a window when each is cut out and run alone."""
    network = Network.load(model)
    scan = network.manifest.scan
    pyramids = Pyramids.of([tile.pixels], scan.depth)
    first, second = network.manifest.stages[:2]
    alone = first.model_copy(update={"reads": "window", "file": second.file})
    network.revise(stages=(first, alone))
    network.pruned_heads[1] = network.pruned_heads[0]
    backend = Detector(export(network), "cpu").backend
    squares = tiling.window_squares(scan, 0, tiling.lattice(scan, 0, tile.core), np.arange(128))
    crops = pyramids.cut(np.zeros(128, int), squares, scan.window)
    inputs = {"pixels": crops, "votes": np.zeros(128, np.float32), "limit": np.array(0, np.float32)}
    start = time.perf_counter()
    for _ in range(40):
        backend.run(1, inputs, ["kept"])
    return (time.perf_counter() - start) / 40 / 128


def main(model, data):
    detector = Detector.load(model, "cpu")
    manifest = detector.manifest
    tiles, truth = test_split(detector, Path(data), every=3)
    (net,), bands = manifest.nets, len(manifest.imagery.bands)
    shares = [costs.relative_costs(net, bands, true)[[0, 2, 4, 6]] for true in (False, True)]
    names = ("Conv1", "Conv3", "Conv5", "FC2")
    show(
        "Table 1",
        [
            {"cost": n, **dict(zip(names, s, strict=True))}
            for n, s in zip(("equation 2", "true"), shares, strict=True)
        ],
    )

    layers = np.array(
        [manifest.svms[v.svm].layer for stage in manifest.stages for v in stage.voters]
    )
    starts = np.cumsum([0, *(len(stage.voters) for stage in manifest.stages)])
    work = np.array([stage.multiply_adds for stage in manifest.stages])
    full = sum(
        costs.multiply_adds(costs.Shape(bands, net.size), [x for b in net.blocks for x in b.trunk])
    )
    rows = []
    for outcome in manifest.validation:
        left = []  # (image, square, voter or the path's length if undecided, accepted)

        def note(image, visit, left=left):
            ended = (visit.exits != 0) | (visit.stage == len(work) - 1)
            voter = np.where(
                visit.exits == 0, len(layers), starts[visit.stage] + np.abs(visit.exits) - 1
            )
            object_said = np.where(visit.exits == 0, visit.log_odds > 0, visit.exits > 0)
            left.append(
                (
                    np.full(ended.sum(), image),
                    visit.entered.squares[ended],
                    voter[ended],
                    object_said[ended],
                )
            )

        verdicts, counts = scan(detector, tiles, truth, Rules(outcome.vote_limit), note)
        images, squares, voters, said = map(np.concatenate, zip(*left, strict=True))
        scores = verdicts.counts(outcome.threshold)
        rows.append(
            {
                "O_lim": int(outcome.vote_limit),
                **{key: scores[key] for key in ("recall", "precision", "f1")},
                "RC_%": 100 * np.append(costs.path_costs(manifest), 1)[voters].mean(),
                "true_%": 100 * np.append(costs.path_costs(manifest, True), 1)[voters].mean(),
                "as_run_%": 100 * counts[:, WINDOWS] @ work / counts[0, WINDOWS] / full,
                "network_ms": 1000 * counts[:, SECONDS].sum() / len(tiles),
            }
        )
        if outcome.vote_limit == manifest.vote_limit:
            chosen, chosen_counts, record = rows[-1], counts, (images, squares, voters, said)
    show(f"Table 2; O_lim {manifest.vote_limit:g} was chosen on validation data", rows)

    images, squares, voters, said = record
    first_rows = np.searchsorted(truth.images, np.arange(len(tiles) + 1))
    fits = best_fits(
        images, squares / [1, 1, net.context], truth.boxes, truth.ignored, first_rows, ANY_SIDE
    )[1]
    is_object, is_background = fits >= 0.5, fits < 0.25
    groups = []
    for name, members in GROUPS.items():
        here = np.isin(np.append(layers, 9)[voters], members)
        percent = 100 / max(here.sum(), 1)
        false, missed = (here & said & is_background).sum(), (here & ~said & is_object).sum()
        true = (here & said & is_object).sum()
        groups.append(
            {
                "SVM_layers": name,
                "activations": here.sum(),
                "error_%": (false + missed) * percent,
                "FP_%": false * percent,
                "TP_%": true * percent,
            }
        )
    show("Table 3", groups)

    baseline, counts = scan(only_fc2(model), tiles, truth, Rules(None, 0, False), threads=2)
    best = baseline.counts(baseline.best_threshold())
    show(
        "SVM_FC2 on every window, at its best threshold on this split",
        [{key: best[key] for key in ("recall", "precision", "f1")}],
    )
    whole = scan(only_fc2(model), tiles[:1], truth, Rules(None, 0, False))[1][1]
    whole = 1000 * whole[SECONDS] / whole[WINDOWS] * chosen_counts[0, WINDOWS] / len(tiles)
    alone = (
        1000
        * (
            seconds_unshared(model, tiles[0]) * chosen_counts[0, WINDOWS]
            + chosen_counts[1:, SECONDS].sum()
        )
        / len(tiles)
    )
    ours = chosen["network_ms"]
    show(
        "Network ms an image, one core",
        [
            {
                "full_CNN": whole,
                "exits_alone": alone,
                "exits_and_sharing": ours,
                "from_exits": whole / alone,
                "from_sharing": alone / ours,
                "in_all": whole / ours,
            }
        ],
    )
    check_equation_7(detector, model, tiles, truth)

    picture, (roc, limits, activity) = figure(1, 3)
    hits = np.cumsum(baseline.verdicts[0] == HIT)
    roc.plot(hits / len(truth), hits / np.arange(1, len(hits) + 1), "r", label="SVM_FC2")
    roc.plot(
        [r["recall"] for r in rows], [r["precision"] for r in rows], "bo", label="path, by O_lim"
    )
    roc.set(title="Figure 3", xlabel="recall", ylabel="precision", xlim=(0.3, 1), ylim=(0.3, 1.02))
    for key in ("precision", "recall", "f1"):
        limits.plot(
            [o.vote_limit for o in manifest.validation],
            [getattr(o, key) for o in manifest.validation],
            "o-",
            label=key,
        )
    limits.set(title="Figure 4 (validation)", xlabel="O_lim")
    activity.bar(
        np.arange(len(layers) + 1), np.bincount(voters, minlength=len(layers) + 1), width=1.5
    )
    activity.set(
        title="Figure 5", xlabel="SVM, in the path's order", ylabel="windows stopped", yscale="log"
    )
    roc.legend(), limits.legend()
    save(picture, "svm-paper.png")


if __name__ == "__main__":
    main(*sys.argv[1:])
