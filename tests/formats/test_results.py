import json

import numpy as np
import pyarrow.parquet as pq
import pyogrio.raw
import pyproj
import pytest
import shapely
from affine import Affine
from pycocotools.coco import COCO
from rasterio.warp import transform

from skysift.formats import results
from skysift.formats.probe import probe
from skysift.formats.results import WRITERS, Layout, write_results
from skysift.schemas.errors import InputError
from skysift.schemas.values import Detections
from tests.helpers import UTM, grid, read_csv, write_photo, write_tif

BLANK = np.zeros((50, 50, 3), np.uint8)
FOUND = Detections(np.array([[10, 20, 30, 26.0]]), np.array([0.75], np.float32), np.array([1]))
CLASSES = ("a", '=HYPERLINK("x"), <b>')


def written(path, images, found=FOUND):
    write_results(
        str(path), Layout.of(path.suffix, images, CLASSES, "abc"), [(i, found) for i in images]
    )
    return path


def shapes_in(path):
    if path.suffix == ".parquet":
        table = pq.read_table(path)
        crs = json.loads(table.schema.metadata[b"geo"])["columns"]["geometry"]["crs"]
        return pyproj.CRS(crs), shapely.from_wkb(table["geometry"].to_pylist())
    meta, _, wkb, _ = pyogrio.raw.read(path)
    return pyproj.CRS(meta["crs"]), shapely.from_wkb(wkb)


@pytest.fixture
def image(tmp_path):
    return probe(str(write_tif(tmp_path / "@a.tif", BLANK)))


@pytest.mark.parametrize("suffix", WRITERS)
def test_an_images_rows_are_the_same_when_written_in_slices(tmp_path, image, suffix, monkeypatch):
    def contents(path):
        if suffix == ".gpkg":
            _, _, wkb, columns = pyogrio.raw.read(path)
            return [column.tolist() for column in (wkb, *columns)]
        return pq.read_table(path) if suffix == ".parquet" else path.read_text().split()

    steps = np.arange(7)
    found = Detections(FOUND.boxes + steps[:, None], steps / 8, steps % 2)
    whole = contents(written(tmp_path / f"whole{suffix}", [image, image], found))
    monkeypatch.setattr(results, "SLICE_ROWS", 3)
    monkeypatch.setattr(results, "CHUNK_ROWS", 5)
    assert contents(written(tmp_path / f"sliced{suffix}", [image, image], found)) == whole


def test_csv_has_pixels_then_ground_and_keeps_names_as_text(tmp_path, image):
    path = written(tmp_path / "o.csv", [image])
    assert path.read_text().startswith(
        "image_path,xmin,ymin,xmax,ymax,label,score,longitude,latitude,width_m,height_m,model\n"
    )
    (row,) = read_csv(path)
    (longitude,), (latitude,) = transform(UTM, "EPSG:4326", [500_010], [4_799_988.5])
    assert (row["image_path"], row["label"]) == ("'@a.tif", f"'{CLASSES[1]}")
    numbers = [float(row[key]) for key in ("longitude", "latitude", "width_m", "height_m")]
    assert numbers == pytest.approx([longitude, latitude, 10, 3], abs=1e-7)


@pytest.mark.parametrize("suffix", [".geojson", ".gpkg", ".parquet"])
@pytest.mark.parametrize("mixed", [False, True])
def test_boxes_land_on_the_ground_in_any_transform_or_mix(tmp_path, suffix, mixed):
    places = [
        (grid() * Affine.rotation(30), UTM),
        (grid() * Affine.scale(1, -1), "EPSG:32610" if mixed else UTM),
    ]
    images = [
        probe(str(write_tif(tmp_path / f"{i}.tif", BLANK, *place)))
        for i, place in enumerate(places)
    ]
    crs, shapes = shapes_in(written(tmp_path / f"o{suffix}", images))
    assert crs.is_geographic == (mixed or suffix == ".geojson")
    for shape, (affine, own) in zip(shapes, places, strict=True):
        back = pyproj.Transformer.from_crs(crs, own, always_xy=True).transform(
            *shape.centroid.coords[0]
        )
        assert back == pytest.approx(affine * (20, 23), abs=0.01) and shape.exterior.is_ccw


def test_geojson_is_rfc_7946(tmp_path, image):
    document = json.loads(written(tmp_path / "o.geojson", [image]).read_text())
    assert "crs" not in document and document["features"][0]["properties"]["label"] == CLASSES[1]


def test_coco_opens_in_pycocotools(tmp_path, image):
    coco = COCO(written(tmp_path / "o.json", [image, image]))
    assert [
        (a["image_id"], a["bbox"], coco.cats[a["category_id"]]["name"]) for a in coco.anns.values()
    ] == [(number, [10, 20, 20, 6], CLASSES[1]) for number in (1, 2)]


@pytest.mark.parametrize("suffix", WRITERS)
def test_no_detections_is_a_valid_empty_file(tmp_path, image, suffix):
    path = written(tmp_path / f"o{suffix}", [image], Detections.none())
    rows = (
        read_csv(path)
        if suffix == ".csv"
        else COCO(path).anns
        if suffix == ".json"
        else shapes_in(path)[1]
    )
    assert len(rows) == 0


def test_map_formats_refuse_plain_photos(tmp_path):
    with pytest.raises(InputError, match="no georeference"):
        written(tmp_path / "o.geojson", [probe(str(write_photo(tmp_path / "a.png", BLANK)))])
