import json
from dataclasses import replace

import cv2
import numpy as np
import pytest

from skysift.export import model as exporting
from skysift.formats.samples import Samples
from skysift.formats.store import Store
from skysift.mining import Strategy
from skysift.pipelines.evaluate import evaluate
from skysift.pipelines.inputs import Data
from skysift.pipelines.jobs import Execution
from skysift.pipelines.mine import Mining, mine
from skysift.pipelines.train import Recipe, train
from skysift.runtime import Detector, Model
from skysift.runtime.model import training_record
from skysift.schemas.errors import InputError
from skysift.schemas.manifest import Block
from skysift.training import design as designing
from skysift.training import presets
from skysift.training.design import design
from skysift.training.presets import conv, full
from skysift.training.sampler import Sampler
from tests.helpers import field, grid, write_csv, write_set, write_tif


def test_the_model_scores_well_by_class_and_accounts_for_each_stage(model, unseen):
    summary = evaluate(model, Data.of(unseen)).summary
    assert (
        all(scores["ap50"] > 0.93 for scores in summary["classes"].values())
        and summary["f1"] > 0.93
    )
    assert sum(s["false_alarms"] for s in summary["stages"]) == round(
        summary["found"] * (1 - summary["precision"])
    )
    assert (
        sum(s["objects_lost"] for s in summary["stages"])
        <= summary["objects"] * (1 - summary["recall"]) + 1e-6
    )
    assert json.loads((model / "training.json").read_text())["mining"][0]["visited"] > 0


def test_choosing_classes_does_not_make_the_others_false_alarms(model, unseen):
    summary = evaluate(model, Data.of(unseen, classes=("ring",))).summary
    assert summary["precision"] > 0.9 and summary["classes"]["cross"]["found"] == 0


def test_a_store_evaluates_as_its_images_do(model, store, images):
    stored, loose = (evaluate(model, Data.of(data)).summary for data in (store, images))
    assert stored["classes"] == loose["classes"]


def test_unlabelled_ground_holds_no_false_alarms(model, tmp_path):
    pixels, boxes, names = field(7, 2000, 2000)
    write_tif(tmp_path / "a.tif", pixels)
    write_csv(
        tmp_path / "a.csv",
        [["a.tif", *b, n] for b, n in zip(boxes, names, strict=True) if b.max() < 800],
    )
    summary = evaluate(model, Data.of(tmp_path)).summary
    assert summary["precision"] > 0.85 and "--area" in summary["notes"][0]


def test_an_interrupted_run_goes_on_and_gives_the_same_model(store, tmp_path):
    recipe, steps = Recipe(effort=0.02), []

    def interrupt(step, done, total):
        if step == "Training the verifier again" and done == 5:
            raise KeyboardInterrupt

    train(Data.of(store), tmp_path / "straight", recipe)
    with pytest.raises(KeyboardInterrupt):
        train(Data.of(store), tmp_path / "model", recipe, Execution(progress=interrupt))
    assert not (tmp_path / "model").exists()
    train(
        Data.of(store),
        tmp_path / "model",
        recipe,
        Execution(progress=lambda step, *_: steps.append(step)),
    )
    assert "Training the screen" not in steps and "Mining" not in steps
    assert Model.load(tmp_path / "model").checksum == Model.load(tmp_path / "straight").checksum
    assert sorted(path.name for path in tmp_path.iterdir()) == ["model", "straight"]


def test_points_on_one_sixteen_bit_band(tmp_path):
    for seed in range(11):
        pixels, boxes, _ = field(seed)
        write_tif(
            path := tmp_path / ("train" if seed > 1 else "test") / f"{seed}.tif",
            pixels[..., 1] * np.uint16(40) + 900,
        )
        path.with_suffix(".csv").write_text(
            "x,y\n" + "".join(f"{(b[0] + b[2]) / 2},{(b[1] + b[3]) / 2}\n" for b in boxes)
        )
    train(Data.of(tmp_path / "train"), tmp_path / "model", Recipe(effort=0.15, point_size="20m"))
    summary = evaluate(tmp_path / "model", Data.of(tmp_path / "test"), distance="5m").summary
    assert summary["f1"] > 0.85 and summary["distance_pixels"] == pytest.approx(10, abs=0.1)


@pytest.mark.parametrize("drawn", [["ring"], ["ring", "cross"]], ids=["absent", "unlabelled"])
def test_going_on_with_backgrounds_stops_false_alarms_and_keeps_the_other_class(
    model, unseen, tmp_path, drawn
):
    def lot(seed):
        """Red rings, which this user does not want."""
        pixels = field(seed, drawn=())[0]
        for y, x in np.ndindex(6, 6):
            cv2.circle(
                pixels, (40 + 85 * x, 40 + 85 * y), 13 + (x + y + seed) % 7, (250, 130, 130), 4
            )
        return pixels

    for seed in range(4):
        write_tif(tmp_path / "lots" / f"{seed}.tif", lot(seed), grid(0, 9000 + 1000 * seed))
    recipe = Recipe(effort=0.3, start=str(model), backgrounds=(str(tmp_path / "lots"),))
    train(
        Data.of(write_set(tmp_path / "new", range(20, 30), ["ring"], drawn)),
        tmp_path / "model",
        recipe,
    )
    before, after = (len(Detector.load(m).detect(lot(9))) for m in (model, tmp_path / "model"))
    assert before > 15 and after <= before / 5
    old, new = (
        set(training_record(str(m))["trained_on"].split()) for m in (model, tmp_path / "model")
    )
    assert old and old < new
    scores = evaluate(tmp_path / "model", Data.of(unseen)).summary["classes"]
    assert list(scores) == ["cross", "ring"] and all(
        s["ap50"] > 0.9 and s["recall"] > 0.8 for s in scores.values()
    )


def test_the_models_and_samples_of_the_first_release_can_be_trained_on(
    store, tmp_path, monkeypatch
):
    """Its verifier read 63 pixels, in two blocks, and it wrote no 8-bit graphs."""
    blocks = (
        Block(
            trunk=(conv(16, 3, 2), conv(32, 3, 2), conv(48, 3, 2)), side=(conv(48, 3, 2), full(64))
        ),
        Block(trunk=(conv(160), conv(192), full(128))),
    )
    screen, sieve, verifier = presets.DEFAULT.nets
    verifier = replace(verifier, size=63, blocks=blocks, wiring=verifier.wiring * 2, batch=32)
    with monkeypatch.context() as patch:
        patch.setattr(
            designing, "DEFAULT", replace(presets.DEFAULT, nets=(screen, sieve, verifier))
        )
        patch.setattr(exporting, "can_be_integer", lambda _: False)
        train(Data.of(store), old := tmp_path / "old", Recipe(effort=0.01, negatives="random"))
    strategy = Strategy(margin=-9, slope=1)
    mine(Mining.of(old, store, strategy=strategy, count=20), samples := tmp_path / "samples")
    large = Samples.load(samples, Model.load(old).manifest).pixels
    small = Samples.load(samples, design(Store(store), presets.DEFAULT)).pixels
    assert large.shape == (20, 94, 94, 3) and small.shape == (20, 46, 46, 3)
    assert (
        np.abs(cv2.resize(large[0], (46, 46), interpolation=cv2.INTER_AREA) - 1.0 * small[0]).max()
        <= 1
    )
    recipe = Recipe(effort=0.001, start=str(old), samples=(str(samples),), negatives="random")
    train(Data.of(store), tmp_path / "new", recipe)
    assert Model.load(tmp_path / "new").manifest.nets == Model.load(old).manifest.nets


def test_samples_are_trained_on_if_they_fit_the_model(model, store, tmp_path, monkeypatch):
    hard = mine(
        Mining.of(model, store, strategy=Strategy(margin=-9, slope=1), count=40),
        tmp_path / "samples",
    )["hard"]
    recipe = Recipe(effort=0.01, samples=(str(tmp_path / "samples"),))

    def used(self, samples):
        raise StopIteration(len(samples))

    monkeypatch.setattr(Sampler, "use_mined", used)
    with pytest.raises(StopIteration) as stop:
        train(Data.of(store), tmp_path / "a", recipe)
    assert stop.value.value == hard == 40
    with pytest.raises(InputError, match="another kind of model"):
        train(Data.of(store), tmp_path / "b", replace(recipe, bands=("red",)))
