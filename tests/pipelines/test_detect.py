import errno
import json
import shutil

import cv2
import numpy as np
import pyarrow.parquet as pq
import pytest
import rasterio
import shapely
from rasterio.vrt import WarpedVRT

from skysift.formats.results import WRITERS
from skysift.formats.working import View
from skysift.pipelines import detect as job
from skysift.pipelines import jobs, previews, scanning
from skysift.pipelines.comparison import compare
from skysift.pipelines.detect import Scope, detect, estimate
from skysift.pipelines.inputs import Data
from skysift.pipelines.jobs import Execution
from skysift.runtime import Detector
from skysift.runtime.backends import BoundBackend
from skysift.runtime.detector import Settings
from skysift.schemas.errors import InputError, JobError
from tests.helpers import UTM, agreement, field, grid, read_csv, write_tif

PIXELS, BOXES, _ = field(400, 1500, 1100, 60)
CORNERS = ("xmin", "ymin", "xmax", "ymax")


def boxes_of(rows, offsets=None):
    shift = [(offsets or {}).get(row["image_path"], (0, 0)) * 2 for row in rows]
    boxes = np.array([[float(row[key]) for key in CORNERS] for row in rows]) + shift
    return boxes[np.lexsort(boxes.round().T)]


def run(model, data, output, **options):
    summary = detect(model, Data.of(data), output, **options)
    return summary, read_csv(output)


@pytest.fixture(scope="module")
def whole(model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("whole")
    return run(model, write_tif(folder / "a.tif", PIXELS), folder / "o.csv")[1]


def cut_up(folder, overlap=0):
    offsets = {}
    for y in range(0, 1100, 401):
        for x in range(0, 1500, 333):
            offsets[name := f"{y:04d}_{x:04d}.tif"] = x, y
            write_tif(
                folder / name,
                PIXELS[y : y + 401 + overlap, x : x + 333 + overlap],
                grid(x / 2, y / 2),
            )
    return offsets


def test_beam_and_small_tiles_give_what_the_detector_does(
    model, detector, whole, tmp_path, monkeypatch
):
    monkeypatch.setattr(jobs, "SMALL_JOB", 0)
    rows = run(
        model, write_tif(tmp_path / "a.tif", PIXELS), tmp_path / "o.csv", scope=Scope(tile=512)
    )[1]
    assert rows == whole and rows[0]["model"] == detector.model.checksum
    assert agreement(boxes_of(rows), detector.detect(PIXELS).boxes, 0.99) == 1
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.tif", "o.csv"]


@pytest.mark.parametrize("overlap", [0, 40])
def test_files_on_one_grid_are_scanned_as_one(model, whole, tmp_path, overlap):
    offsets = cut_up(tmp_path / "im", overlap)
    if overlap:
        with pytest.raises(InputError, match=r"--mosaic.*--separate"):
            run(model, tmp_path / "im", tmp_path / "o.csv")
        assert len(
            run(model, tmp_path / "im", tmp_path / "each.csv", scope=Scope("separate"))[1]
        ) > len(whole)
    scope = Scope("mosaic" if overlap else "refuse", tile=512)
    rows = run(model, tmp_path / "im", tmp_path / "o.csv", scope=scope)[1]
    assert np.allclose(boxes_of(rows, offsets), boxes_of(whole), atol=0.011)
    assert sorted(row["longitude"] for row in rows) == sorted(row["longitude"] for row in whole)


def test_a_mosaic_of_different_grids_finds_each_object_once(model, whole, tmp_path):
    write_tif(tmp_path / "im" / "a.tif", PIXELS[:, :900])
    with (
        rasterio.open(write_tif(tmp_path / "b.tif", PIXELS[:, 600:], grid(300))) as b,
        WarpedVRT(b, crs="EPSG:3857", resampling=1) as w,
    ):
        write_tif(
            tmp_path / "im" / "b.tif",
            w.read().transpose(1, 2, 0),
            w.transform,
            "EPSG:3857",
            nodata=0,
        )
    rows = run(model, tmp_path / "im", tmp_path / "o.csv", scope=Scope("mosaic"))[1]
    ours, theirs = (
        np.array([[float(r["longitude"]), float(r["latitude"])] for r in x]) for x in (rows, whole)
    )
    near = np.abs(ours[:, None] - theirs).max(axis=2) < 3e-5
    assert (
        near.sum(axis=0).max() == 1
        and near.any(axis=0).mean() > 0.95
        and near.any(axis=1).mean() > 0.95
    )


def test_an_area_limits_the_scan_and_counts_by_polygon(model, whole, tmp_path):
    areas = {"west": (0, 0, 300, 500), "=east": (250, 100, 420, 300)}
    features = [
        {"type": "Feature", "properties": {"name": name},
         "geometry": shapely.affinity.affine_transform(shapely.box(*box), grid().to_shapely()).__geo_interface__}
        for name, box in areas.items()
    ]  # fmt: skip
    crs = {"properties": {"name": UTM}}
    (path := tmp_path / "a.geojson").write_text(
        json.dumps({"type": "FeatureCollection", "crs": crs, "features": features})
    )
    cut_up(tmp_path / "im")
    summary, rows = run(model, tmp_path / "im", tmp_path / "o.csv", scope=Scope(area=str(path)))
    x, y = (boxes_of(whole).reshape(-1, 2, 2).mean(axis=1)).T
    inside = {name: shapely.contains_xy(shapely.box(*box), x, y) for name, box in areas.items()}
    assert summary["areas"] == [
        {"area": name, "count": mask.sum()} for name, mask in inside.items()
    ]
    assert (
        len(rows) == (inside["west"] | inside["=east"]).sum() > 10 and summary["megapixels"] < 1.3
    )


@pytest.mark.parametrize("adjoining", [False, True])
def test_damaged_images_are_reported_and_the_rest_written(model, unseen, tmp_path, adjoining):
    cut_up(tmp_path / "im") if adjoining else shutil.copytree(unseen, tmp_path / "im")
    truncated, junk, *sound = sorted((tmp_path / "im").glob("*.tif"))
    truncated.write_bytes(truncated.read_bytes()[:100_000])
    junk.write_bytes(b"not an image")
    summary, rows = run(model, tmp_path / "im", tmp_path / "o.csv")
    status = {row["image_path"]: row for row in read_csv(summary["status_table"])}
    assert summary["failed"] == 2
    for path in (truncated, junk):
        assert (status[path.name]["status"], status[path.name]["detections"]) == ("failed", "")
    assert sum(int(status[path.name]["detections"]) for path in sound) == len(rows) > 20
    with rasterio.open(sound[0]) as dataset:
        assert float(status[sound[0].name]["scanned_km2"]) == pytest.approx(
            dataset.width * dataset.height / 4e6, rel=0.01
        )


def test_a_passing_fault_is_retried_and_a_lasting_one_stops_the_job(
    model, unseen, tmp_path, monkeypatch
):
    tile, calls = View.tile, []

    def flaky(self, *arguments):
        calls.append(self.source.grid.name)
        if calls.count(calls[-1]) <= failures:
            raise OSError(errno.EIO, "Input/output error")
        return tile(self, *arguments)

    monkeypatch.setattr(View, "tile", flaky)
    monkeypatch.setattr(scanning, "RETRY_WAITS", (0, 0))
    failures = 2
    assert run(model, unseen, tmp_path / "a.csv")[0]["failed"] == 0
    failures = 99
    monkeypatch.setattr(scanning, "HOPELESS", 2)
    with pytest.raises(JobError, match="in a row failed"):
        run(model, unseen, tmp_path / "b.csv")
    assert not (tmp_path / "b.csv").exists()


@pytest.mark.parametrize("change", [None, "image", "threshold"])
def test_after_a_full_disk_only_unchanged_work_is_reused(
    model, unseen, tmp_path, monkeypatch, change
):
    shutil.copytree(unseen, images := tmp_path / "im")

    def full(path, layout, results):
        path.write_text("half")
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setitem(WRITERS, ".csv", full)
        run(model, images, tmp_path / "o.csv")
    assert not (tmp_path / "o.csv").exists()
    if change == "image":
        write_tif(images / "101.tif", field(999)[0], grid(101_000))
    settings = Settings(0.1 if change == "threshold" else None)
    summary, rows = run(model, images, tmp_path / "o.csv", settings=settings)
    assert summary["reused_batches"] == {None: 6, "image": 5, "threshold": 0}[change]
    assert rows == run(model, images, tmp_path / "fresh.csv", settings=settings)[1]


def test_lists_globs_and_stores_are_inputs(model, store, images, tmp_path):
    (listed := tmp_path / "list.txt").write_text("\n".join(map(str, sorted(images.glob("*.tif")))))
    results = [
        run(model, data, tmp_path / f"{i}.csv")[1]
        for i, data in enumerate([images, listed, images / "*.tif", store])
    ]
    assert all(rows == results[0] for rows in results)


def test_with_a_runner_named_workers_write_partitioned_geoparquet(
    model, unseen, tmp_path, monkeypatch
):
    monkeypatch.setattr(job, "PARTITION_BATCHES", 2)
    single = detect(model, Data.of(unseen), tmp_path / "one.parquet")
    parts = detect(
        model,
        Data.of(unseen),
        tmp_path / "many.parquet",
        execution=Execution(("--runner=FnApiRunner",)),
    )
    assert (
        len(list((tmp_path / "many.parquet").glob("part-*"))) == 3
        and parts["classes"] == single["classes"]
    )
    assert pq.read_table(tmp_path / "many.parquet") == pq.read_table(tmp_path / "one.parquet")


def test_a_dry_run_counts_the_work(model, unseen):
    result = estimate(model, Data.of(unseen), Settings(), Scope(), Execution())
    assert (result["files"], result["megapixels"]) == (6, 1.6) and result["core_hours"] > 0
    assert result["bytes"] == sum(path.stat().st_size for path in unseen.glob("*.tif"))


def test_previews_show_each_box_and_are_not_scanned_later(model, tmp_path, monkeypatch):
    write_tif(tmp_path / "a" / "x.tif", PIXELS[:500, :600])
    write_tif(tmp_path / "b" / "x.tif", np.full((90, 90, 3), 100, np.uint8), grid(5000))
    summary, rows = run(model, tmp_path, tmp_path / "o.csv", preview=True)
    folder = tmp_path / "o.csv.preview"
    assert summary["pictures"] == 2 and (folder / "b%2Fx.tif.jpg").exists()
    picture = cv2.imread(str(folder / "a%2Fx.tif.jpg"), cv2.IMREAD_COLOR_RGB).astype(int)
    for x0, _, x1, y1 in boxes_of(rows) * picture.shape[1] / 600:
        edge = picture[int(y1) - 2 : int(y1) + 2, int(x0 + x1) // 2]
        assert np.ptp(edge, axis=1).max() > 120, "a vivid line"
    monkeypatch.setattr(previews, "SIDE", 100)
    monkeypatch.setattr(previews, "MOST_PICTURES", 3)
    again, same = run(model, tmp_path, tmp_path / "o.csv", preview=True, overwrite=True)
    assert same == rows and again["images"] == 2 and len(list(folder.glob("a*.x*.y*.jpg"))) == 3


def test_the_device_comparison_tells_agreement_from_difference(model, unseen):
    bound, detector = (Detector.load(model, "cpu", int8=False) for _ in range(2))
    bound.backend = BoundBackend(bound.model, "cpu")
    assert compare(bound, detector, Data.of(unseen), Execution())["agree"]
    bound.manifest = bound.manifest.model_copy(update={"threshold": 1.0})
    assert not compare(bound, detector, Data.of(unseen), Execution())["agree"]
