import importlib.util
from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest

from skysift.geometry.pyramid import Pyramids
from skysift.geometry.tiles import Tile
from skysift.runtime import Detector
from skysift.runtime.backends import BoundBackend
from skysift.runtime.detector import Settings
from skysift.runtime.runner import ACCEPTED, DUPLICATES, REJECTED, WINDOWS, Rules, Run
from skysift.schemas.values import Rect, Source
from skysift.training.network import Network
from tests.helpers import agreement, field
from tests.runtime.reference import compare_with_equation_7


def working(detector, pixels):
    image, decoder = detector._describe(pixels, None, None)
    return detector.view(Source.of(image), Settings()).tile(data=decoder)


@pytest.mark.parametrize("limit", [0, 2, 5])
def test_every_window_leaves_where_equation_7_says(either_model, limit):
    detector = Detector.load(either_model, "cpu", int8=False)
    tile = working(detector, field(200, 256, 256)[0])
    result = compare_with_equation_7(detector, Network.load(str(either_model)), tile, limit)
    assert (
        result["different"] == 0 and result["ties"] < result["windows"] / 50 and result["exits"] > 2
    )


def test_windows_that_leave_cost_nothing_more(detector):
    run = detector.start([working(detector, field(201)[0])], Settings())
    run.finish()
    left = run.counts[:, WINDOWS] - run.counts[:, [REJECTED, ACCEPTED, DUPLICATES]].sum(axis=1)
    assert np.array_equal(left[:-1], run.counts[1:, WINDOWS])
    assert run.counts[1, WINDOWS] < run.counts[0, WINDOWS] / 5


def test_without_early_exit_every_window_goes_through_every_stage(either_model):
    detector = Detector.load(either_model, "cpu")
    run = detector.start([working(detector, field(201, 128, 128)[0])], Settings(early_exit=False))
    run.finish()
    assert len(set(run.counts[:, WINDOWS])) == 1 and not run.counts[:, [REJECTED, ACCEPTED]].any()


def test_the_default_path_has_three_stages_of_several_voters(detector):
    manifest = detector.manifest
    assert len(manifest.stages) >= 3 and all(len(stage.voters) >= 3 for stage in manifest.stages)


def test_eight_bit_graphs_find_what_the_float_ones_do(model, detector):
    assert {stage["on_cpu"] for stage in detector.model.describe()["stages"]} == {"int8"}
    pixels = field(206, 900, 900)[0]
    ours, floats = detector.detect(pixels), Detector.load(model, "cpu", int8=False).detect(pixels)
    assert len(ours) > 20 and agreement(ours.boxes, floats.boxes, 0.7) > 0.95
    assert not np.array_equal(ours.scores, floats.scores)


def test_tiles_that_share_a_sheet_give_what_each_does_alone(detector):
    shapes = (300, 260), (100, 90), (300, 260), (290, 70), (17, 400), (1, 1)
    group = [working(detector, field(210 + n, *shape)[0]) for n, shape in enumerate(shapes)]
    settings = Settings(threshold=0, vote_limit=9)
    together, counts = detector.scan(group, settings)
    alone = [detector.scan([tile], settings) for tile in group]
    assert counts[0, WINDOWS] == sum(own[0, WINDOWS] for _, own in alone)
    for ours, ((theirs,), _) in zip(together, alone, strict=True):
        assert np.allclose(np.sort(ours.boxes, axis=0), np.sort(theirs.boxes, axis=0), atol=1e-3)


def test_the_device_cuts_the_same_bytes_as_the_cpu(detector):
    rng = np.random.default_rng(0)
    images = [
        rng.integers(0, 256, (*shape, 3), np.uint8) for shape in ((101, 77), (64, 200), (1, 1))
    ]
    bound, host = BoundBackend(detector.model, "cpu").load(images, 4), Pyramids.of(images, 4)
    assert np.array_equal(bound.buffer.numpy(), host.buffer)
    squares = np.column_stack([rng.uniform(-20, 120, (200, 2)), np.exp(rng.uniform(2, 6, 200))])
    owners = rng.integers(0, 3, 200)
    assert np.array_equal(bound.cut(owners, squares, 24).numpy(), host.cut(owners, squares, 24))
    region = 1, 1, Rect(-5, -7, 120, 30)
    assert np.array_equal(bound.regions([region], [0]).numpy(), host.region(*region))


def test_the_device_runner_pools_tiles_in_fixed_batches_and_finds_the_same(either_model):
    detector = Detector.load(either_model, "cpu", int8=False)
    group = [working(detector, field(seed, 300, 260)[0]) for seed in (202, 203, 204)]
    bound, sizes, fetched = BoundBackend(detector.model, "cpu"), defaultdict(list), []
    bound.batch_sizes = 8, 32
    run_stage, fetch = bound.run, bound.fetch
    bound.run = lambda s, inputs, out: (
        sizes[s].append(len(inputs.get("votes", ()))),
        run_stage(s, inputs, out),
    )[1]
    bound.fetch = lambda tensor: (fetched.append(tensor.shape()), fetch(tensor))[1]
    ours, theirs = (
        Run(detector.manifest, b, group, Rules(2)).finish() for b in (bound, detector.backend)
    )
    ours, theirs = (w[np.lexsort((*w.squares.T, w.tiles))] for w in (ours, theirs))
    assert len(ours) == len(theirs) > 5 and np.allclose(ours.boxes, theirs.boxes, atol=1e-2)
    assert all(
        set(batches[:-1]) <= {32} and batches[-1] in (8, 32) for s, batches in sizes.items() if s
    )
    assert all(shape[1:] in ([], [4]) for shape in fetched), "no pixels or maps come back"


def test_the_example_with_only_numpy_and_onnxruntime_finds_the_same(either_model):
    spec = importlib.util.spec_from_file_location(
        "bare", Path(__file__).parents[2] / "docs/examples/bare_onnx.py"
    )
    spec.loader.exec_module(bare := importlib.util.module_from_spec(spec))
    detector = Detector.load(either_model, "cpu")
    pixels = field(205, 410, 333)[0]
    boxes, scores, labels = bare.detect(either_model, working(detector, pixels).pixels)
    found = detector.detect(pixels)
    assert len(found) > 3 and labels.tolist() == found.labels.tolist()
    assert np.allclose(boxes / detector.manifest.imagery.scale, found.boxes, atol=0.01)
    assert np.allclose(scores, found.scores, atol=1e-4)


def test_blocks_without_data_are_not_scored(detector):
    tile = Tile.whole(np.zeros((3000, 3000, 3), np.uint8))
    tile.valid = np.zeros((3000, 3000), bool)
    tile.valid[:100, :100] = True
    some, everything = (detector.start([t], Settings()) for t in (tile, Tile.whole(tile.pixels)))
    some.finish(), everything.finish()
    assert some.counts[0, WINDOWS] < everything.counts[0, WINDOWS] / 2
