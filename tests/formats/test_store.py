import json
import shutil

import duckdb
import numpy as np
import pytest

from skysift.formats import pixels as decoding
from skysift.formats.store import Store
from skysift.pipelines.ingest import ingest
from skysift.pipelines.inputs import Data
from skysift.schemas.errors import InputError, OutputExistsError
from tests.helpers import field, read_csv, write_csv, write_photo, write_tif


def test_duckdb_can_query_it(store, images):
    joined = f"FROM '{store}/objects.parquet' JOIN '{store}/scenes/*.parquet' USING (image_path)"
    assert duckdb.sql(f"SELECT count(*), count(DISTINCT scene) {joined}").fetchall()[0] == (
        len(read_csv(images / "labels.csv")),
        12,
    )


def test_a_large_raster_is_cut_without_loss_of_pixels_or_objects(tmp_path):
    values = np.random.default_rng(0).integers(1, 4000, (300, 6000, 2)).astype(np.uint16)
    values[:40, :900] = 0
    write_tif(tmp_path / "im" / "a.tif", values, nodata=0)
    boxes = [[x, 10, x + 280, 290] for x in range(0, 5720, 130)]
    write_csv(tmp_path / "im" / "a.csv", [["a.tif", *box, "x"] for box in boxes])
    summary = ingest(Data.of(tmp_path / "im"), tmp_path / "store")
    scenes = Store(tmp_path / "store").scenes
    assert (summary["scenes"], summary["objects"]) == (3, len(boxes))
    for scene in scenes:
        with decoding.decoder(scene.stored) as decoder:
            got, valid = decoder.read(scene.stored.rect, [0, 1])
        wanted = values[scene.window.slices]
        assert np.array_equal(got, wanted) and np.all(
            wanted.any(axis=2) == (True if valid is None else valid)
        )
    for x0, _, x1, _ in boxes:
        (owner,) = (s for s in scenes if s.core.x0 <= (x0 + x1) / 2 < s.core.x1)
        assert owner.window.x0 <= x0 and x1 <= owner.window.x1


def test_a_photo_keeps_its_own_bytes(tmp_path):
    photo = write_photo(tmp_path / "im" / "a.jpg", field(0)[0])
    write_csv(tmp_path / "im" / "a.csv", [["a.jpg", 1, 1, 30, 30, "x"]])
    ingest(Data.of(photo), tmp_path / "store")
    assert (
        duckdb.sql(f"SELECT pixels FROM '{tmp_path}/store/scenes/*.parquet'").fetchall()[0][0]
        == photo.read_bytes()
    )


def test_an_output_is_replaced_only_when_asked_and_only_by_a_whole_one(tmp_path, store, images):
    shutil.copytree(store, old := tmp_path / "store")
    with pytest.raises(OutputExistsError, match="--overwrite"):
        ingest(Data.of(images), old)
    with pytest.raises(OutputExistsError, match="other files"):
        ingest(Data.of(images), images, overwrite=True)
    shutil.copytree(images, broken := tmp_path / "broken")
    (broken / "3.tif").write_bytes((images / "3.tif").read_bytes()[:400_000])
    with pytest.raises(InputError, match=r"3\.tif is damaged"):
        ingest(Data.of(broken), old, overwrite=True)
    assert len(Store(old).scenes) == 12


def test_a_newer_or_damaged_store_is_named_as_such(tmp_path, store):
    shutil.copytree(store, copy := tmp_path / "store")
    next((copy / "scenes").iterdir()).unlink()
    with pytest.raises(InputError, match="scenes are missing"):
        Store(copy)
    (copy / "store.json").write_text(json.dumps({"format_version": 2}))
    with pytest.raises(InputError, match="format version 2"):
        Store(copy)
