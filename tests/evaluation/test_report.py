import base64
import re
import shutil
from dataclasses import replace
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

from skysift.evaluation.sites import count_sites
from skysift.formats.probe import probe
from skysift.pipelines.evaluate import assess, evaluate
from skysift.pipelines.inputs import Data, read_labelled
from skysift.pipelines.jobs import Execution
from skysift.pipelines.reporting import write_report
from skysift.runtime import Detector
from skysift.runtime.detector import Settings
from skysift.schemas.errors import OutputExistsError
from skysift.schemas.values import Source, no_progress
from tests.helpers import field, grid, iou_matrix, write_csv, write_photo, write_tif

PIXELS, BOXES, NAMES = field(600, 700, 700)


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.addresses, self.text = set(), [], ""
        self.feed(Path(path).read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.addresses += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


@pytest.mark.parametrize("name", ["a.tif", "a.png"])
def test_labels_that_were_left_out_come_back_through_the_layer(model, tmp_path, name):
    (write_tif if name == "a.tif" else write_photo)(tmp_path / name, PIXELS)
    rows = [f"{name},{','.join(map(str, b))},{n}" for b, n in zip(BOXES, NAMES, strict=True)]
    invented = f"{name},2,660,32,690,ring"
    (tmp_path / "a.csv").write_text("\n".join(["image,x1,y1,x2,y2,species", invented, *rows[5:]]))
    result = evaluate(model, Data.of(tmp_path), report=tmp_path / "report.html")
    layer = result.summary["missing_labels_layer"]
    assert Path(layer).suffix == (".gpkg" if name == "a.tif" else ".csv")
    assert (iou_matrix(BOXES[:5], result.likely_missing.boxes).max(axis=1) > 0.5).sum() >= 4
    assert [2, 660, 32, 690] in result.misses[0].boxes.tolist()
    wrong = len(result.likely_missing) + len(result.false_alarms[0])
    assert len(result.hits) + wrong == result.summary["found"]
    assert len(result.hits) + len(result.misses[0]) == result.summary["objects"]
    assert "only one site" in Page(tmp_path / "report.html").text

    mended = evaluate(model, Data.of(tmp_path, added=(layer,)))
    assert len(mended.hits) == len(result.hits) + len(result.likely_missing)
    assert not len(mended.likely_missing)
    # The layer lies beside the images, yet is neither taken for labels nor written over.
    again = evaluate(model, Data.of(tmp_path), report=tmp_path / "report.html").summary
    assert again["objects"] == result.summary["objects"] and "-2." in again["missing_labels_layer"]


def test_the_page_fetches_nothing_and_names_stay_text(detector, tmp_path):
    classes, name = ("<script>alert(1)</script>", "_$\\bad{$ 樹"), "<img src=x> & {{ 7 }}.tif"
    renamed = replace(
        detector.model, manifest=detector.manifest.model_copy(update={"classes": classes})
    )
    write_tif(tmp_path / name, PIXELS)
    labels = [[name, *b, classes[n == "ring"]] for b, n in zip(BOXES, NAMES, strict=True)]
    write_csv(tmp_path / "labels.csv", labels[2:])
    (item,) = read_labelled(Data.of(tmp_path), no_progress).images
    pairs = [(item, Source.of(item.image))]
    result = assess(Detector(renamed), pairs, {"notes": []}, Settings(), Execution())
    write_report(path := f"{tmp_path}/report.html", str(tmp_path), result)
    page = Page(path)
    assert "script" not in page.tags and all(text in page.text for text in (*classes, name))
    assert all(address.startswith(("data:", "#")) for address in page.addresses)
    curves = next(address for address in page.addresses if "svg" in address[:20])
    drawn = "".join(ElementTree.fromstring(base64.b64decode(curves.split(",")[1])).itertext())
    assert classes[1] in drawn and "<script>" in drawn


def test_training_reports_on_its_validation_ground_and_its_mining(model):
    text = Page(f"{model}.html").text
    assert re.search(r"on \d images?, held out from training", text)
    assert "In each round" in text and not list(model.glob("*.html")), "a model holds no pixels"


def test_only_a_report_is_replaced(model, unseen, tmp_path):
    (page := tmp_path / "index.html").write_text("<p>mine</p>")
    with pytest.raises(OutputExistsError):
        evaluate(model, Data.of(unseen), report=page)
    assert page.read_text() == "<p>mine</p>"
    shutil.copy(f"{model}.html", page)
    evaluate(model, Data.of(unseen), Settings(threshold=1), report=page)
    assert "Evaluation" in Page(page).text


def test_sites_are_groups_of_nearby_images(tmp_path):
    def images(*kilometres):
        blank = np.ones((8, 8), np.uint8)
        return [
            probe(str(write_tif(tmp_path / "a.tif", blank, grid(1000 * k)))) for k in kilometres
        ]

    assert [count_sites(images(*own)) for own in ((0, 3, 6, 9), (0, 3, 20), (0, 30, 60))] == [
        1,
        2,
        3,
    ]
    plain = probe(str(write_photo(tmp_path / "a.png", PIXELS)))
    assert (count_sites([plain]), count_sites([plain, plain])) == (1, None)
