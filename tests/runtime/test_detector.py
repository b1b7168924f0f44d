import json
import shutil
import subprocess
import sys
from dataclasses import replace

import cv2
import numpy as np
import pytest
import rasterio
from affine import Affine
from rasterio.vrt import WarpedVRT

from skysift.formats import georeference
from skysift.formats.probe import probe
from skysift.runtime import Detector
from skysift.runtime.sessions import why_no_cuda
from skysift.schemas.errors import DeviceError, InputError, ModelError
from tests.helpers import (
    SHARED,
    UTM,
    agreement,
    field,
    grid,
    iou_matrix,
    needs_shared,
    write_photo,
    write_tif,
)

PIXELS, BOXES, NAMES = field(300, 900, 800)


def test_it_finds_and_names_what_it_never_saw(detector):
    found = detector.detect(PIXELS)
    assert agreement(found.boxes, BOXES) > 0.93
    nearest = iou_matrix(found.boxes, BOXES).argmax(axis=1)
    assert (
        np.mean(
            [detector.classes[k] == NAMES[i] for k, i in zip(found.labels, nearest, strict=True)]
        )
        > 0.93
    )


def test_it_imports_neither_torch_nor_beam(model, unseen):
    code = (
        "import sys; from skysift.runtime import Detector;"
        f"assert len(Detector.load({str(model)!r}).detect({str(unseen / '100.tif')!r}));"
        "assert not {'torch', 'apache_beam', 'sklearn', 'onnx'} & set(sys.modules)"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


def test_an_array_and_its_files_give_the_same(detector, tmp_path):
    wanted = detector.detect(PIXELS)
    for path in (write_tif(tmp_path / "a.tif", PIXELS), write_photo(tmp_path / "a.png", PIXELS)):
        assert np.array_equal(detector.detect(path).boxes, wanted.boxes)
    assert np.array_equal(detector.detect(PIXELS[..., ::-1], bands=(3, 2, 1)).boxes, wanted.boxes)
    assert (
        len(detector.detect(PIXELS, threshold=0))
        >= len(wanted)
        > len(detector.detect(PIXELS, threshold=1))
    )


@pytest.mark.parametrize("metres", [0.5, 0.37])
def test_tile_size_changes_nothing(detector, tmp_path, metres):
    path = write_tif(
        tmp_path / "a.tif", field(301, 2500, 1500, 55)[0], grid(metres=metres), tiled=True
    )
    whole, tiled = (detector.detect(path, tile=side, threshold=0) for side in (8192, 512))
    whole, tiled = (found[np.lexsort(found.boxes.round(1).T)] for found in (whole, tiled))
    assert len(whole) == len(tiled) > 200
    assert np.allclose(whole.boxes, tiled.boxes, atol=1e-3) and np.allclose(
        whole.scores, tiled.scores, atol=1e-5
    )


@pytest.mark.parametrize(
    "kind", ["finer", "coarser", "EPSG:4326", "EPSG:3857", "south up", "rotated"]
)
def test_the_same_ground_gives_the_same_objects(detector, tmp_path, kind):
    original, path = write_tif(tmp_path / "original.tif", PIXELS), tmp_path / "a.tif"
    if kind.startswith("EPSG"):
        with rasterio.open(original) as source, WarpedVRT(source, crs=kind, resampling=1) as warped:
            write_tif(path, warped.read().transpose(1, 2, 0), warped.transform, kind, nodata=0)
    elif kind == "south up":
        write_tif(path, PIXELS[::-1], grid(0, 400) * Affine.scale(1, -1))
    elif kind == "rotated":
        write_tif(path, np.rot90(PIXELS), grid(450) * Affine.rotation(90))
    else:
        factor = 2 if kind == "finer" else 0.75
        write_tif(path, cv2.resize(PIXELS, None, fx=factor, fy=factor), grid(metres=0.5 / factor))
    ground = georeference.to_map(
        probe(str(path)), georeference.corners(detector.detect(path).boxes), UTM
    )
    xy = georeference.to_pixels(probe(str(original)), ground).reshape(-1, 4, 2)
    assert agreement(np.hstack([xy.min(axis=1), xy.max(axis=1)]), BOXES) > 0.9


def test_a_plain_photo_is_resampled_by_its_stated_resolution(detector):
    found = detector.detect(cv2.resize(PIXELS, None, fx=4, fy=4), resolution=0.125)
    assert agreement(found.boxes / 4, BOXES) > 0.93


@pytest.mark.parametrize("kind", ["alpha", "mask", "nodata", "nan", "masked array"])
def test_nothing_is_found_in_or_because_of_masked_ground(detector, tmp_path, kind):
    rows, columns = np.indices(PIXELS.shape[:2])
    valid = (rows + columns < 900) & ((rows // 70 + columns // 110) % 4 > 0)
    alpha = np.dstack([PIXELS, valid * np.uint8(255)])
    image = {
        "alpha": lambda: write_tif(tmp_path / "a.tif", alpha, photometric="rgb", alpha="yes"),
        "mask": lambda: write_tif(tmp_path / "a.tif", PIXELS, mask=valid),
        "nodata": lambda: write_tif(
            tmp_path / "a.tif", np.where(valid[..., None], PIXELS, 255), nodata=255
        ),
        "nan": lambda: np.where(valid[..., None], PIXELS, np.nan),
        "masked array": lambda: np.ma.array(PIXELS, mask=~valid[..., None].repeat(3, 2)),
    }[kind]()
    found = detector.detect(image)
    x, y = ((found.boxes[:, :2] + found.boxes[:, 2:]) // 2).astype(int).T
    assert len(found) > 5 and valid[y, x].all()
    assert np.array_equal(found.boxes, detector.detect(PIXELS * valid[..., None], nodata=0).boxes)
    ground = cv2.GaussianBlur(PIXELS, (0, 0), 30)
    assert len(detector.detect(ground * valid[..., None], nodata=0)) == 0


def test_small_images_and_objects_cut_by_the_edge(detector):
    x0, y0, x1, y1 = BOXES[5].astype(int)
    assert len(detector.detect(PIXELS[:1, :1])) == 0
    assert len(detector.detect(PIXELS[y0 - 3 : y1 + 3, x0 - 3 : x1 + 3])) == 1
    cut = [
        detector.detect(PIXELS[b[1] - 8 : b[3] + 8, b[0] + 7 : b[2] + 8])
        for b in BOXES.astype(int)
        if b[1] > 8
    ]
    assert np.mean([len(found) == 1 for found in cut]) > 0.8


@needs_shared
@pytest.mark.parametrize(
    "name", ["rasterio/alpha.tif", "rio-cogeo/image_rgb_mask.tif", "rasterio/all-nodata.tif"]
)
def test_real_masks(detector, name):
    any_resolution = detector.manifest.imagery.model_copy(update={"resolution": None})
    model = replace(
        detector.model, manifest=detector.manifest.model_copy(update={"imagery": any_resolution})
    )
    found = Detector(model).detect(
        SHARED / "files" / name, threshold=0, early_exit="nodata" in name, vote_limit=99
    )
    x, y = ((found.boxes[:, :2] + found.boxes[:, 2:]) // 2).astype(int).T
    with rasterio.open(SHARED / "files" / name) as dataset:
        near_data = cv2.dilate(dataset.dataset_mask(), np.ones((5, 5), np.uint8))
    assert near_data[y, x].all() and bool(len(found)) == near_data.any()


@pytest.mark.parametrize(
    ("array", "cause"),
    [
        (PIXELS[..., 0], "no band red"),
        (PIXELS / 255, "value range"),
        (PIXELS.transpose(2, 0, 1), "bands first"),
    ],
)
def test_unusable_arrays_are_refused(detector, array, cause):
    with pytest.raises(InputError, match=cause):
        detector.detect(array)


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda m, d: (m / "stage2.onnx").write_bytes(b"x"), "checksum"),
        (lambda m, d: (m / "stage1.onnx").unlink(), "missing"),
        (lambda m, d: d.update(format_version=2), "format version 2"),
        (lambda m, d: d["stages"][0].update(file="../stage1.onnx"), "stages.0.file"),
        (lambda m, d: d["stages"][1].update(net=9), "net that is not there"),
        (lambda m, d: d.pop("classes"), "classes"),
    ],
)
def test_a_damaged_model_is_refused(model, tmp_path, damage, cause):
    shutil.copytree(model, copy := tmp_path / "model")
    damage(copy, document := json.loads((copy / "manifest.json").read_text()))
    (copy / "manifest.json").write_text(json.dumps(document))
    with pytest.raises(ModelError, match=cause):
        Detector.load(copy)


@pytest.mark.skipif(why_no_cuda() is None, reason="there is a GPU")
def test_cuda_never_falls_back(model, capfd):
    with pytest.raises(DeviceError, match="CUDA cannot be used"):
        Detector.load(model, "cuda")
    automatic = Detector.load(model)
    assert automatic.device == "cpu" and automatic.device_note and capfd.readouterr() == ("", "")


@pytest.mark.skipif(why_no_cuda() is not None, reason="there is no GPU")
def test_the_gpu_finds_what_the_cpu_does(model):
    detector = Detector.load(model, "cpu", int8=False)
    assert (
        agreement(
            Detector.load(model, "cuda").detect(PIXELS).boxes, detector.detect(PIXELS).boxes, 0.95
        )
        > 0.98
    )
