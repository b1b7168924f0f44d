import gc
import weakref
from dataclasses import replace

import apache_beam as beam
import numpy as np
import pyarrow.parquet as pq
import pytest
import shapely
from apache_beam.runners.portability.fn_api_runner import FnApiRunner
from apache_beam.testing.util import assert_that, equal_to

from skysift.formats.store import Store
from skysift.mining import Strategy
from skysift.pipelines import Detect, Ingest, Mine, jobs
from skysift.pipelines import mine as job
from skysift.pipelines.inputs import Data
from skysift.pipelines.mine import Mining, WriteShard, mine
from tests.helpers import iou_matrix

STRATEGY = Strategy(margin=-8, slope=1.0)


@pytest.fixture(scope="module")
def mining(model, store):
    return Mining.of(model, store, strategy=STRATEGY, count=60)


def samples(mining, folder):
    summary = mine(mining, folder)
    return summary, pq.read_table(folder / "samples.parquet")


def test_one_shard_and_many_give_the_same_samples(mining, tmp_path, monkeypatch):
    monkeypatch.setattr(jobs, "SMALL_JOB", 0)
    many = replace(mining, shard_bytes=1)
    assert (len(mining.shards()), len(many.shards())) == (1, 12)
    (summary, one), (_, twelve) = samples(mining, tmp_path / "a"), samples(many, tmp_path / "b")
    assert summary["hard"] == len(one) == 60 and len(set(one["scene"].to_pylist())) > 6
    exact = ["scene", "level", "column", "row", "time", "round"]
    assert one.select(exact) == twelve.select(exact) and np.allclose(
        one["score"], twelve["score"], atol=1e-4
    )


def test_the_first_k_are_the_earliest_of_all_even_if_the_horizon_falls_short(
    mining, tmp_path, monkeypatch
):
    everything = samples(replace(mining, count=None), tmp_path / "all")[1]
    piloted = Mining.piloted
    monkeypatch.setattr(
        Mining, "piloted", lambda self: (replace(piloted(self)[0], horizon=1e-4), {})
    )
    summary, some = samples(mining, tmp_path / "some")
    assert (
        summary["passes"] > 1
        and sorted(some["time"].to_pylist()) == sorted(everything["time"].to_pylist())[:60]
    )


def test_no_sample_is_on_an_object_or_on_held_out_ground(mining, store, tmp_path):
    held_out = {"0.tif": shapely.box(0, 0, 512, 512).wkb, "1.tif": shapely.box(0, 0, 256, 512).wkb}
    rows = samples(replace(mining, count=None, held_out=held_out), tmp_path / "a")[1].to_pylist()
    objects = Store(store).objects
    assert len(rows) > 60
    for row in rows:
        x, y, half = row["x"], row["y"], row["size"] / 2
        assert (
            iou_matrix(
                np.array([[x - half, y - half, x + half, y + half]]),
                objects[row["image_path"]].boxes,
            ).max()
            < 0.2
        )
        assert row["image_path"] != "0.tif" and (
            row["image_path"] != "1.tif" or row["column"] / row["scale"] >= 250
        )
        assert row["score"] >= STRATEGY.margin and len(row["pixels"]) == 46 * 46 * 3


def test_a_retried_shard_writes_nothing_twice(mining, tmp_path):
    write = WriteShard(mining, tmp_path.as_posix())
    first = write([0, 1]), pq.read_table(tmp_path)
    assert (write([0, 1]), pq.read_table(tmp_path)) == first


def test_a_finished_shards_pixels_are_freed_at_once(mining):
    gc.disable()
    try:
        scorer = mining.scorer(mining.scenes()[:1])
        scorer.score(np.array([0]), np.array([9]), np.array([9]))
        run = weakref.ref(scorer.run)
        del scorer
        assert run() is None
    finally:
        gc.enable()


def test_diversity_drops_look_alikes(mining, tmp_path):
    plain, diverse = (
        samples(replace(mining, count=None, diverse=d), tmp_path / str(d))[1] for d in (False, True)
    )
    assert 0 < len(diverse) < len(plain) and set(diverse["time"].to_pylist()) < set(
        plain["time"].to_pylist()
    )


@pytest.mark.parametrize("headroom", [1.5, 0.05])
def test_the_mine_transform_gives_the_jobs_samples(mining, tmp_path, monkeypatch, headroom):
    wanted = [
        (r["scene"], r["time"], len(r["pixels"]))
        for r in samples(mining, tmp_path / "a")[1].to_pylist()
    ]
    monkeypatch.setattr(job, "HEADROOM", headroom)
    with beam.Pipeline(FnApiRunner()) as pipeline:
        rows = pipeline | Mine(replace(mining, shard_bytes=300_000), threads=2)
        assert_that(
            rows | beam.Map(lambda r: (r["scene"], r["time"], len(r["pixels"]))), equal_to(wanted)
        )


def test_the_ingest_and_detect_transforms(detector, model, store, images, tmp_path):
    paths = [str(images / "0.tif"), str(images / "labels.csv")]
    with beam.Pipeline(FnApiRunner()) as pipeline:
        _ = pipeline | Ingest(Data.of(images), tmp_path / "store")
        results = pipeline | beam.Create(paths) | Detect(model, threads=2)
        counts = results | beam.Map(
            lambda r: (r["path"], bool(r["error"]), len(r["detections"] or ()))
        )
        assert_that(
            counts,
            equal_to([(paths[0], False, len(detector.detect(paths[0]))), (paths[1], True, 0)]),
        )
    assert Store(tmp_path / "store").summary == Store(store).summary
