from collections import Counter

import numpy as np
import pytest
import shapely
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit
from sklearn.metrics import precision_recall_curve
from torch.utils.flop_counter import FlopCounterMode

from skysift.formats.store import Store
from skysift.pipelines.ingest import ingest
from skysift.pipelines.inputs import Data
from skysift.runtime import Model
from skysift.schemas.manifest import Outcome, Platt, Voter
from skysift.training import costs, votes
from skysift.training.calibration import choose_limit
from skysift.training.design import choose_preset, design
from skysift.training.muon import orthogonal, whitening
from skysift.training.network import Network
from skysift.training.presets import DEFAULT, FINE, PAPER, WIDE
from skysift.training.priorities import Priorities
from skysift.training.split import hold_out
from tests.helpers import field, write_csv, write_set, write_tif


def test_platt_scaling_recovers_a_known_curve():
    rng = np.random.default_rng(0)
    margins = rng.normal(size=40_000)
    platt = votes.fit_platt(margins, rng.random(40_000) < expit(2.5 * margins - 1))
    assert (platt.slope, platt.shift) == pytest.approx((2.5, -1), abs=0.08)


@given(st.integers(0, 999), st.floats(0.6, 1))
def test_equation_6_gives_the_best_recall_that_scikit_learn_sees(seed, floor):
    rng = np.random.default_rng(seed)
    wanted = rng.random(200) < 0.5
    scores = (rng.normal(size=200) + 1.5 * wanted).round(1)
    threshold, recall = votes.precise_threshold(scores, wanted, floor)
    precisions, recalls, _ = precision_recall_curve(wanted, scores)
    assert recall == pytest.approx(recalls[precisions >= floor].max())
    assert threshold is None or wanted[scores > threshold].mean() >= floor


def test_the_vote_is_strict_and_crossed_thresholds_cancel():
    voters = [
        Voter(svm=i, platt=Platt(slope=1, shift=0), reject_below=1, accept_above=-1, weight=1)
        for i in range(3)
    ]
    margins = np.array([[2, 2, 2], [-2, -2, 2], [0, 0, 2], [2, -2, 2]])
    assert votes.cross(voters, margins, np.zeros(4), 1)[0].tolist() == [2, -2, 0, 0]


@pytest.mark.parametrize("shape", [(16, 48), (40, 27)])
def test_a_muon_step_keeps_the_singular_vectors_and_evens_their_values(shape):
    matrix = np.random.default_rng(0).normal(size=shape)
    left, _, right = np.linalg.svd(matrix, full_matrices=False)
    core = left.T @ orthogonal(torch.tensor(matrix).float()).numpy() @ right.T
    assert np.allclose(core, np.diag(values := np.diag(core)), atol=1e-3)
    assert values.min() > 0.6 and values.max() < 1.25


def test_whitening_evens_the_variances():
    rows = np.random.default_rng(0).normal(size=(5000, 3)) @ [[3, 3, 3], [1, -1, 0], [0, 1, -2]]
    covariance = np.cov((rows @ whitening(torch.tensor(rows)).numpy()).T)
    assert np.allclose(covariance / covariance[0, 0], np.eye(3), atol=0.1)


def test_samples_are_drawn_by_their_odds_and_capped_errors():
    rng, priorities = np.random.default_rng(0), Priorities(np.array([1, 1, 1, 2]), 0.1, 0.5, 0)
    errors, counts = np.array([0, 0.3, 1, 0]), 0
    for turn in range(60):
        drawn = priorities.draw(500, rng)
        assert priorities.note(np.append(errors[drawn], 7)).tolist() == [7]
        counts += np.bincount(drawn) * (turn >= 20)
    assert counts / counts.sum() == pytest.approx(np.array([1, 4, 6, 2]) / 13, abs=0.015)


def test_multiply_adds_agree_with_torch(store):
    for preset in (DEFAULT, FINE, WIDE, PAPER):
        network = Network(design(Store(store), preset))
        for net, cnn in zip(network.manifest.nets, network.cnns, strict=True):
            with FlopCounterMode(display=False) as counter:
                cnn(np.zeros((1, net.size, net.size, 3), np.uint8))
            ours = sum(
                sum(costs.multiply_adds(s[0], b.trunk + b.side))
                for b, s in zip(net.blocks, cnn.shapes, strict=True)
            )
            assert 2 * ours == counter.get_total_flops()


def test_the_paper_preset_has_the_papers_network(paper_model):
    manifest = Model.load(paper_model).manifest
    (net,) = manifest.nets
    assert Counter(x.kind for block in net.blocks for x in block.trunk) == {
        "conv": 5,
        "pool": 3,
        "full": 2,
    }
    assert costs.relative_costs(net, 3)[[0, 2, 4, 6]] == pytest.approx(
        [0.088, 0.689, 0.905, 1], abs=0.02
    )
    layers = Counter(svm.layer for svm in manifest.svms)
    assert sorted(layers) == list(range(1, 10)) and (layers[1], layers[7], layers[8]) == (
        48 + 20,
        1,
        1,
    )
    assert {(svm.layer, len(svm.inputs)) for svm in manifest.svms if svm.inputs} == {
        (2, 30),
        (4, 50),
        (6, 70),
        (9, 70),
    }
    path = costs.path_costs(manifest)
    assert (
        (np.diff(path) >= 0).all()
        and path[0] < 0.088
        and "box" not in [s.reads for s in manifest.stages]
    )


def test_the_vote_limit_follows_the_objective():
    rows = [
        (0, 0.7, 0.6, 0.64, 0.8, 0.01),
        (2, 0.95, 0.7, 0.8, 0.9, 0.02),
        (5, 0.9, 0.8, 0.85, 0.9, 0.03),
        (9, 0.8, 0.85, 0.82, 0.9, 0.04),
    ]
    keys = ("vote_limit", "precision", "recall", "f1", "ap50", "cost")
    outcomes = [Outcome(threshold=0.5, **dict(zip(keys, row, strict=True))) for row in rows]
    assert [
        choose_limit(outcomes, goal, 2).vote_limit for goal in ("precision", "f1", "recall", "cost")
    ] == [2, 5, 9, 2]


def test_validation_is_whole_images_or_with_few_blocks_of_them(store, tmp_path):
    assert all(
        area.equals(shapely.box(0, 0, 512, 512)) for area in hold_out(Store(store), 0)[0].values()
    )
    pixels, boxes, names = field(0, 1400, 1400)
    write_tif(tmp_path / "im" / "a.tif", pixels)
    write_csv(
        tmp_path / "im" / "a.csv", [["a.tif", *b, n] for b, n in zip(boxes, names, strict=True)]
    )
    ingest(Data.of(tmp_path / "im"), tmp_path / "store")
    blocks = Store(tmp_path / "store")
    first, seen = hold_out(blocks, 0)
    held = shapely.contains_xy(first["a.tif"], *((boxes[:, :2] + boxes[:, 2:]) / 2).T)
    assert 0.1 < held.mean() < 0.35
    assert hold_out(blocks, 1, seen)[0]["a.tif"].covers(first["a.tif"])


def test_going_on_with_more_images_validates_on_none_that_were_trained_on(tmp_path):
    for name, count in (("few", 12), ("more", 20)):
        ingest(Data.of(write_set(tmp_path / name, range(count))), tmp_path / f"{name}.store")
    few, more = Store(tmp_path / "few.store"), Store(tmp_path / "more.store")
    first, seen = hold_out(few, 0)
    trained = set(few.objects) - set(first)
    assert any(trained & set(hold_out(more, seed)[0]) for seed in range(5))
    assert not any(trained & set(hold_out(more, seed, seen)[0]) for seed in range(5))


@pytest.mark.parametrize(("sides", "levels"), [((40, 60), 1), ((20, 75), 2), ((8, 250), 5)])
def test_scale_and_pyramid_come_from_the_labels(tmp_path, sides, levels):
    write_tif(tmp_path / "im" / "a.tif", np.ones((400, 400, 3), np.uint8))
    write_csv(
        tmp_path / "im" / "a.csv",
        [["a.tif", i, i, i + sides[i % 2], i + sides[i % 2], "x"] for i in range(40)],
    )
    ingest(Data.of(tmp_path / "im"), tmp_path / "store")
    manifest = design(Store(tmp_path / "store"), DEFAULT)
    assert manifest.scan.levels == levels and manifest.imagery.resolution == pytest.approx(
        0.5, rel=0.01
    )
    assert 11 <= sides[0] * manifest.imagery.scale / 2**manifest.scan.first_level <= 21


@pytest.mark.parametrize(
    ("size", "classes", "preset"),
    [((60, 55), 3, DEFAULT), ((20, 60), 1, FINE), ((8, 16), 1, DEFAULT), ((20, 60), 4, WIDE)],
)
def test_the_nets_come_from_the_labels(tmp_path, size, classes, preset):
    write_tif(tmp_path / "im" / "a.tif", np.ones((400, 400, 3), np.uint8))
    rows = [["a.tif", i, i, i + size[0], i + size[1], f"c{i % classes}"] for i in range(40)]
    write_csv(tmp_path / "im" / "a.csv", rows)
    ingest(Data.of(tmp_path / "im"), tmp_path / "store")
    assert choose_preset("default", Store(tmp_path / "store")) is preset
