import json
import os
import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pyogrio.raw
import pyproj
import pytest
import shapely
from PIL import Image as Picture
from rasterio.warp import transform_geom

from skysift.formats.labels.coverage import area_layer
from skysift.formats.store import Store
from skysift.pipelines.ingest import ingest
from skysift.pipelines.inputs import Data, read_labelled
from skysift.schemas.errors import InputError, LimitError
from skysift.schemas.values import no_progress
from tests.helpers import (
    SHARED,
    UTM,
    grid,
    needs_shared,
    read_csv,
    write_csv,
    write_photo,
    write_tif,
)

BLANK = np.full((100, 200, 3), 90, np.uint8)
HEADER = "image_path,xmin,ymin,xmax,ymax,label\n"


def load(*paths, **options):
    options = {k: str(v) if k in ("labels", "area") else v for k, v in options.items()}
    return read_labelled(Data.of(*paths, **options), no_progress)


def table(labelled):
    return {
        x.image.name: [
            (*box, name)
            for box, name in zip(x.objects.boxes.tolist(), x.objects.names, strict=True)
        ]
        for x in labelled.images
    }


def geojson(path, features, crs=None):
    document = {
        "type": "FeatureCollection",
        "features": [
            {"type": "Feature", "geometry": shapely.geometry.mapping(g), "properties": p}
            for g, p in features
        ],
    }
    if crs:
        document["crs"] = {"type": "name", "properties": {"name": crs}}
    path.write_text(json.dumps(document))
    return path


def on_map(box, transform=None, crs=UTM):
    shape = shapely.affinity.affine_transform(shapely.box(*box), (transform or grid()).to_shapely())
    return shapely.geometry.shape(transform_geom(UTM, crs, shape))


def ogr(path, shapes, names, layer=None, **options):
    pyogrio.raw.write(
        str(path), shapely.to_wkb(shapes), [np.array(list(names), object)], ["class"],
        geometry_type="Polygon", crs=UTM, layer=layer, **options,
    )  # fmt: skip
    return path


def every_format(folder, rows, size, places):
    """Write rows of (image, box, class) in each format; return what to pass as --labels."""
    names, by_image = sorted({name for *_, name in rows}), {image: [] for image in places}
    for image, box, name in rows:
        by_image[image].append((box, name))
    shapes, classes = [on_map(b, places[i]) for i, b, _ in rows], [name for *_, name in rows]
    out = {"csv": write_csv(folder / "a.csv", [[i, *b, n] for i, b, n in rows])}
    (out.setdefault("wkt", folder / "b.csv")).write_text(
        "filename,class,WKT\n" + "".join(f'{i},{n},"{shapely.box(*b).wkt}"\n' for i, b, n in rows)
    )
    degrees = [(on_map(b, places[i], "EPSG:4326"), {"class": n}) for i, b, n in rows]
    out["geojson"] = geojson(folder / "c.geojson", degrees)
    out["gpkg"], out["shp"] = (ogr(folder / name, shapes, classes) for name in ("d.gpkg", "e.shp"))
    geo = {
        "primary_column": "geom",
        "columns": {"geom": {"encoding": "WKB", "crs": pyproj.CRS(UTM).to_json_dict()}},
    }
    columns = pa.table(
        {"geom": shapely.to_wkb(shapes), "label": classes}, metadata={"geo": json.dumps(geo)}
    )
    pq.write_table(columns, out.setdefault("geoparquet", folder / "f.parquet"))
    coco = {
        "images": [
            {"id": k, "file_name": i, "width": size[0], "height": size[1]}
            for k, i in enumerate(places)
        ],
        "categories": [{"id": k + 5, "name": name} for k, name in enumerate(names)],
        "annotations": [
            {
                "image_id": list(places).index(i),
                "category_id": names.index(n) + 5,
                "bbox": [*b[:2], b[2] - b[0], b[3] - b[1]],
            }
            for i, b, n in rows
        ],
    }
    out.setdefault("coco", folder / "g.json").write_text(json.dumps(coco))
    for kind in ("voc", "yolo", "dota"):
        out.setdefault(kind, folder / kind).mkdir()
    (folder / "yolo" / "data.yaml").write_text(f"names: {names}")
    for image, objects in by_image.items():
        stem, voc, yolo, dota = image.rpartition(".")[0], "", "", "imagesource:x\ngsd:0.5\n"
        for (x0, y0, x1, y1), name in objects:
            voc += f"<object><name>{name}</name><bndbox><xmin>{x0}</xmin><ymin>{y0}</ymin><xmax>{x1}</xmax><ymax>{y1}</ymax></bndbox></object>"
            unit = np.array([(x0 + x1) / 2, (y0 + y1) / 2, x1 - x0, y1 - y0]) / (size * 2)
            yolo += f"{names.index(name)} " + " ".join(f"{value:.6f}" for value in unit) + "\n"
            dota += f"{x0} {y0} {x1} {y0} {x1} {y1} {x0} {y1} {name} 0\n"
        (folder / "voc" / f"{stem}.xml").write_text(
            f"<annotation><filename>{image}</filename>{voc}</annotation>"
        )
        (folder / "yolo" / f"{stem}.txt").write_text(yolo)
        (folder / "dota" / f"{stem}.txt").write_text(dota)
    return out


@pytest.fixture
def pair(tmp_path):
    """Two GeoTIFFs side by side."""
    write_tif(tmp_path / "im" / "a.tif", BLANK)
    write_tif(tmp_path / "im" / "b.tif", BLANK, grid(100))
    return tmp_path / "im"


ROWS = [
    ("a.tif", (10, 20, 30, 45), "car"),
    ("a.tif", (50.5, 5, 80, 25), "van"),
    ("b.tif", (1, 2, 21, 32), "car"),
]
CLEAN = {
    "a.tif": [(10, 20, 30, 45, "car"), (50.5, 5, 80, 25, "van")],
    "b.tif": [(1, 2, 21, 32, "car")],
}


def test_every_format_gives_the_same_labels(pair, tmp_path):
    for kind, labels in every_format(
        tmp_path, ROWS, (200, 100), {"a.tif": grid(), "b.tif": grid(100)}
    ).items():
        assert table(load(pair, labels=labels)) == CLEAN, kind


@needs_shared
def test_aircraft_labels_in_every_format_give_the_same_store(tmp_path):
    records = read_csv(SHARED / "aircraft" / "test.csv")
    places = {
        name: grid(2000 * k)
        for k, name in enumerate(sorted({r["image_path"] for r in records})[:4])
    }
    rows = [
        (r["image_path"], tuple(float(r[k]) for k in list(r)[1:5]), r["label"])
        for r in records
        if r["image_path"] in places
    ]
    (images := tmp_path / "im").mkdir()
    for name, transform in places.items():
        shutil.copyfile(SHARED / "aircraft" / "test" / name, images / name)
        geotransform = ",".join(map(str, transform.to_gdal()))
        (images / f"{name}.aux.xml").write_text(
            f"<PAMDataset><SRS>{UTM}</SRS><GeoTransform>{geotransform}</GeoTransform></PAMDataset>"
        )
    stores = []
    for kind, labels in every_format(tmp_path, rows, (2560, 2560), places).items():
        assert ingest(Data.of(images, labels=str(labels)), store := tmp_path / f"{kind}.store")[
            "objects"
        ] == len(rows)
        stores.append(
            (
                pq.read_table(store / "objects.parquet").drop_columns("geometry"),
                pq.read_table(store / "scenes"),
            )
        )
        assert stores[-1] == stores[0], kind
    assert len(Store(store).scenes) == 4


@needs_shared
@pytest.mark.parametrize(
    ("image", "labels", "count", "classes"),
    [
        ("deepforest/OSBS_029.tif", "deepforest/OSBS_029.csv", 61, {"Tree"}),
        ("deepforest/OSBS_029.tif", "deepforest/OSBS_029.xml", 61, {"Tree"}),
        ("deepforest/OSBS_029.tif", None, 61, {"Tree"}),
        ("deepforest/SOAP_061.png", "deepforest/SOAP_061.xml", 37, {"Alive", "Dead"}),
        ("raster-vision/image.tif", "raster-vision/labels.json", 7, {"car", "building"}),
        ("solaris/sample_geotiff.tif", "solaris/geotiff_labels.geojson", 43, {"object"}),
        ("solaris/sample_geotiff.tif", "solaris/empty.geojson", 0, set()),
        ("sahi/terrain1.jpg", "sahi/terrain1_coco.json", 7, {"human"}),
        ("sahi/terrain2.png", "sahi/terrain2_coco.json", 5, {"car"}),
    ],
)
def test_files_of_other_tools(image, labels, count, classes):
    options = {"labels": SHARED / "files" / labels} if labels else {}
    labelled = load(SHARED / "files" / image, **options)
    assert (labelled.objects, set(labelled.images[0].objects.names)) == (count, classes)


@needs_shared
def test_the_same_trees_as_boxes_points_and_polygons():
    stem = SHARED / "files" / "deepforest" / "2019_BLAN_3_751000_4330000_image_crop"
    boxes, points, polygons = (
        load(f"{stem}.jpg", labels=f"{stem}_{kind}.csv").images[0].objects
        for kind in ("bbox", "keypoints", "polygon")
    )
    assert len(boxes) == len(points) == len(polygons) == 4 and points.points.all()
    assert np.abs(boxes.boxes - polygons.boxes).max() < 6
    assert (
        (points.boxes[:, :2] > boxes.boxes[:, :2]) & (points.boxes[:, :2] < boxes.boxes[:, 2:])
    ).all()


@needs_shared
def test_points_beside_the_tree_tiles_need_no_option():
    labelled = load(SHARED / "trees" / "test")
    assert len(labelled.images) == 8 and all(x.objects.points.all() for x in labelled.images)


BODY = "a.tif,10,20,30,45,car\na.tif,50.5,5,80,25,van\nb.tif,1,2,21,32,car\n"


@pytest.mark.parametrize(
    "data",
    [
        (HEADER + BODY).encode("utf-8-sig"),
        (HEADER + BODY).replace(",", "\t").encode("utf-16"),
        (HEADER + BODY).replace(",", ";").replace("50.5", "50,5").encode(),
        (HEADER + BODY).replace("50.5", '"50,5"').encode(),
        (
            "sep=;\r\nSurvey 2024;;\r\n;;\r\n"
            + (HEADER + BODY).replace(",", ";").replace("\n", "\r\n")
            + ";;;;;\r\n"
        ).encode(),
        (
            " Image Path , X_min,Y Min,XMAX,yMax (px),Label\n" + BODY.replace("a.tif", "A.TIF")
        ).encode(),
        (
            HEADER + BODY.replace("a.tif", r"C:\Users\zoë\a.tif").replace("b.tif", "/old/b.tif")
        ).encode("cp1252"),
        (HEADER + BODY + HEADER + BODY).replace("\n", "\r").encode(),
        (HEADER + BODY.replace(".tif", "")).encode(),
    ],
)
def test_tables_as_spreadsheets_save_them(pair, data):
    (pair / "labels.csv").write_bytes(data)
    assert table(load(pair)) == CLEAN


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "cp1252", "utf-16"])
@pytest.mark.parametrize("name", ["véhicule", "Bäume", "árbol", "tombe à côté", "Øre"])
def test_accents(pair, encoding, name):
    (pair / "labels.csv").write_bytes(f"{HEADER}a.tif,1,1,9,9,{name}\n".encode(encoding))
    assert load(pair).images[0].objects.names[0] == name


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (HEADER + 'a.tif,"1,234",2,30,40,car\n', "thousands separator"),
        (HEADER + "a.tif,1,inf,30,40,car\n", "coordinate inf"),
        (HEADER + "a.tif,1,two,30,40,car\n", "line 2"),
        (HEADER + "a.tif,1,5,2,5,30,5,40,5,car\n", "10 cells"),
        ("a.tif,1,2,30,40,car\n", "no header"),
        ("image,x,y,width,height\na.tif,1,2,30,40\n", "a corner, a centre"),
        (HEADER + "c.tif,1,2,30,40,car\n", "match none of the images"),
        ("xmin,ymin,xmax,ymax\n1,2,30,40\n", "does not say which image|fall on no image"),
        ("image,xmin,ymin,xmax,ymax,class,label\na,1,1,9,9,x,p\na,2,2,9,9,x,q\n", "--class-column"),
    ],
)
def test_ambiguous_tables_name_the_cause(pair, tmp_path, text, cause):
    (labels := tmp_path / "labels.csv").write_text(text)
    with pytest.raises(InputError, match=cause):
        load(pair, labels=labels)


def test_repairs_are_counted(pair):
    write_tif(pair / "unlabelled.tif", BLANK, grid(900))
    rows = [
        [30, 45, 10, 20],
        [10, 20, 30, 45],
        [190, 90, 220, 120],
        [300, 0, 320, 9],
        [5, 5, 5, 30],
    ]
    write_csv(
        pair / "labels.csv",
        [
            *(["a.tif", *r, "car"] for r in rows),
            ["b.tif", 0, 0, 0, 0, ""],
            ["c.tif", 1, 1, 9, 9, "car"],
        ],
    )
    labelled = load(pair)
    assert table(labelled) == {
        "a.tif": [(10, 20, 30, 45, "car"), (190, 90, 200, 100, "car")],
        "b.tif": [],
    }
    assert set(labelled.repairs.values()) == {1} and len(labelled.repairs) == 6
    assert "unlabelled.tif" in labelled.notes[0] and "--area" in labelled.notes[0]


def test_equal_names_in_different_folders(tmp_path):
    for site in ("north", "south"):
        write_photo(tmp_path / site / "1.png", BLANK)
    labels = write_csv(
        tmp_path / "l.csv",
        [[r"D:\x\north\1.png", 1, 1, 9, 9, "a"], ["south/1.png", 2, 2, 9, 9, "a"]],
    )
    assert table(load(tmp_path, labels=labels)) == {
        "north/1.png": [(1, 1, 9, 9, "a")],
        "south/1.png": [(2, 2, 9, 9, "a")],
    }
    assert table(load(tmp_path / "south", labels=labels)) == {"1.png": [(2, 2, 9, 9, "a")]}
    with pytest.raises(InputError, match="could be"):
        load(tmp_path, labels=write_csv(labels, [["1.png", 1, 1, 9, 9, "a"]]))


def test_a_yolo_set_has_background_images_and_splits(tmp_path):
    for name in ("train/1", "train/2", "val/1"):
        write_photo(tmp_path / "images" / f"{name}.png", BLANK)
    for name, line in (
        ("train/1", "1 0.5 0.5 0.1 0.2"),
        ("val/1", "0 0.1 0.1 0.3 0.1 0.3 0.4 0.1 0.4"),
    ):
        (path := tmp_path / "labels" / f"{name}.txt").parent.mkdir(parents=True)
        path.write_text(line)
    assert table(load(tmp_path / "images" / "train")) == {
        "1.png": [(90, 40, 110, 60, "1")],
        "2.png": [],
    }
    (tmp_path / "data.yaml").write_text("names:\n  0: no\n  1: boat\n")
    wanted = {
        "train/1.png": [(90, 40, 110, 60, "boat")],
        "2.png": [],
        "val/1.png": [(20, 10, 60, 40, "no")],
    }
    for options in (
        {},
        {"labels": tmp_path / "data.yaml"},
        {"labels": tmp_path / "labels"},
        {"labels": tmp_path},
    ):
        assert table(load(tmp_path, **options)) == wanted


def test_crowds_and_difficult_objects_are_ignored(pair, tmp_path):
    box = {"image_id": 1, "category_id": 1, "bbox": [1, 1, 9, 9]}
    images = [{"id": 1, "file_name": "a.tif"}, {"id": 2, "file_name": "b.tif"}]
    (tmp_path / "c.json").write_text(
        json.dumps({"images": images, "annotations": [box | {"iscrowd": 1}]})
    )
    labelled = load(pair, labels=tmp_path / "c.json")
    assert (labelled.objects, [x.objects.ignored.tolist() for x in labelled.images]) == (
        0,
        [[True], []],
    )
    (pair / "a.txt").write_text("10 0 20 10 10 20 0 10 ship 1\n40 0 50 10 40 20 30 10 ship 0\n")
    objects = load(pair).images[0].objects
    assert objects.ignored.tolist() == [True, False] and objects.geometry[0].area == 200


def test_one_layer_over_two_rasters_counts_an_object_on_their_edge_once(pair, tmp_path):
    labelled = load(
        pair, labels=geojson(tmp_path / "l.json", [(on_map((185, 10, 205, 30)), {})], UTM)
    )
    assert labelled.objects == 1
    assert [x.objects.ignored.tolist() for x in labelled.images] == [[False], [True]]


def test_labels_on_no_image_name_both_systems_and_extents(pair, tmp_path):
    with pytest.raises(
        InputError, match=r"EPSG:4326 \(x 10 to 11.*EPSG:32631 \(x 500000 to 500200"
    ):
        load(pair, labels=geojson(tmp_path / "l.json", [(shapely.box(10, 50, 11, 51), {})]))


def test_class_columns_and_layers(pair, tmp_path):
    shapes = [on_map((5 * i, 10, 5 * i + 4, 20)) for i in range(30)]
    features = [(s, {"label": f"tomb {i}", "stone": "ab"[i % 2]}) for i, s in enumerate(shapes)]
    labels = geojson(tmp_path / "l.json", features, UTM)
    labelled = load(pair / "a.tif", labels=labels)
    assert set(labelled.images[0].objects.names) == {"object"} and "stone" in labelled.notes[0]
    assert load(pair, labels=labels, class_column="Stone", classes=("b",)).objects == 15
    ogr(package := tmp_path / "p.gpkg", shapes[:2], "xx", "first")
    ogr(package, shapes[:5], "yyyyy", "second", append=True)
    with pytest.raises(InputError, match="first, second; name one with --layer"):
        load(pair, labels=package)
    assert load(pair, labels=package, layer="second").objects == 5


@pytest.mark.parametrize("stored_frame", [False, True])
def test_labels_agree_with_exif_whichever_way_they_were_drawn(tmp_path, stored_frame):
    (exif := Picture.Exif())[274] = 6
    Picture.fromarray(BLANK).save(tmp_path / "a.jpg", exif=exif)
    size, box = ((200, 100), [150, 10, 30, 20]) if stored_frame else ((100, 200), [70, 150, 20, 30])
    image = {"id": 1, "file_name": "a.jpg", "width": size[0], "height": size[1]}
    (tmp_path / "c.json").write_text(
        json.dumps({"images": [image], "annotations": [{"image_id": 1, "bbox": box}]})
    )
    assert table(load(tmp_path)) == {"a.jpg": [(70, 150, 90, 180, "object")]}


def test_only_the_labelled_corner_of_a_large_raster_counts(tmp_path):
    image = write_tif(tmp_path / "o.tif", np.zeros((3000, 3000), np.uint8), compress="deflate")
    spots = [(x, y) for x in range(20, 3000, 150) for y in range(20, 3000, 150)]

    def labelled(limit, **options):
        rows = [["o.tif", x, y, x + 30, y + 30, "a"] for x, y in spots if max(x, y) < limit]
        return load(image, labels=write_csv(tmp_path / "l.csv", rows), **options)

    assert labelled(3000).images[0].area is None
    corner = labelled(1000)
    assert corner.guessed_areas and corner.images[0].area.bounds == (5, 5, 965, 965)
    name, contents = area_layer(corner.images)
    (tmp_path / name).write_bytes(contents)
    again = labelled(3000, area=tmp_path / name)
    assert again.objects == corner.objects == 49
    assert again.images[0].area.bounds == pytest.approx((5, 5, 965, 965), abs=0.01)


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.xml", '<!DOCTYPE a [<!ENTITY e "x">]><annotation>&e;</annotation>', "entities"),
        ("a.json", "[" * 100_000, "nested too deeply"),
        ("a.csv", 'wkt\n"' + "GEOMETRYCOLLECTION(" * 9999 + '"', "nested"),
        ("a.gpkg", "<OGRVRTDataSource/>", "not a .gpkg"),
        ("a.yaml", "a: &a [x, x]\nb: &b [*a, *a]\nnames: [*b, *b]", "list of class names"),
    ],
    ids=["entities", "json", "wkt", "disguised", "aliases"],
)
def test_hostile_files_are_refused(pair, tmp_path, name, text, cause):
    (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=cause):
        load(pair, labels=tmp_path / name)


def test_an_oversized_file_is_refused_unread(pair, tmp_path):
    with open(tmp_path / "l.csv", "wb") as file:
        file.truncate(600 << 20)
    with pytest.raises(LimitError, match="512 MiB"):
        load(pair, labels=tmp_path / "l.csv")


JUNK = [
    b"",
    b",",
    b";",
    b"\n",
    b'"',
    b"-",
    b"1e999",
    b"nan",
    b"null",
    b"[]",
    b"{}",
    b"\x00",
    b"\xff",
    b"<",
    b" ",
    b"9" * 30,
    b".",
    b"0",
]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("kind", ["csv", "wkt", "geojson", "coco", "voc", "yolo", "dota", "yaml"])
def test_fuzzed_files_give_sound_labels_or_a_clear_error(pair, tmp_path, kind):
    written = every_format(tmp_path, ROWS, (200, 100), {"a.tif": grid(), "b.tif": grid(100)})
    labels = written.get(kind, written["yolo"])
    victim = (
        labels
        if labels.is_file()
        else labels / "data.yaml"
        if kind == "yaml"
        else next(labels.glob("a.*"))
    )
    clean, rng = victim.read_bytes(), np.random.default_rng(0)
    for _ in range(int(os.environ.get("FUZZ_ROUNDS", 150))):
        data = bytearray(clean)
        for at in rng.integers(0, len(clean), rng.integers(1, 4)):
            data[at : at + rng.integers(0, 5)] = JUNK[rng.integers(len(JUNK))]
        victim.write_bytes(data)
        try:
            labelled = load(pair, labels=labels)
        except InputError as error:
            assert "\n" not in str(error)
            continue
        for boxes in (x.objects.boxes for x in labelled.images):
            assert ((boxes >= 0) & (boxes <= [200, 100, 200, 100])).all() and (
                boxes[:, 2:] >= boxes[:, :2]
            ).all()
