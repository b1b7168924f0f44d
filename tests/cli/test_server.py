import threading
from concurrent.futures import ThreadPoolExecutor, as_completed
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
import rasterio
from fastapi.testclient import TestClient

from skysift.cli import server
from skysift.cli.server import Limits, create_app
from skysift.runtime.detector import cores
from tests.helpers import field, write_photo, write_tif

PIXELS = field(500)[0]


@pytest.fixture(scope="module")
def client(detector):
    with TestClient(create_app(detector, Limits(2 << 20, 1_000_000, 1))) as client:
        yield client


def post(client, path, **query):
    return client.post("/detect", content=path.read_bytes(), params=query)


def test_geojson_for_a_raster_and_boxes_for_a_photo(client, detector, tmp_path):
    wanted = detector.detect(PIXELS).boxes.round(2).tolist()
    raster, photo = write_tif(tmp_path / "a.tif", PIXELS), write_photo(tmp_path / "a.png", PIXELS)
    features = post(client, raster).json()["features"]
    assert len(features) == len(wanted) and features[0]["geometry"]["coordinates"][0][
        0
    ] == pytest.approx([3, 43.35], abs=0.01)
    for answer in (post(client, photo, resolution=0.5), post(client, raster, format="boxes")):
        assert [
            [row[k] for k in ("xmin", "ymin", "xmax", "ymax")]
            for row in answer.json()["detections"]
        ] == wanted
    assert post(client, photo, format="geojson").status_code == 400
    assert "too coarse" in post(client, photo, resolution=9).json()["detail"]


def test_health_model_metrics_and_openapi(client, detector):
    assert client.post("/detect", content=b"junk").status_code == 400
    assert client.get("/health").json()["status"] == "ok"
    assert client.get("/model").json()["checksum"] == detector.model.checksum
    assert 'skysift_requests_total{status="400"}' in client.get("/metrics").text
    assert "requestBody" in client.get("/openapi.json").json()["paths"]["/detect"]["post"]


def test_too_many_bytes_or_pixels(client, tmp_path):
    assert client.post("/detect", content=bytes(3 << 20)).status_code == 413
    assert client.post("/detect", content=iter([bytes(1 << 20)] * 3)).status_code == 413
    assert (
        post(
            client, write_photo(tmp_path / "a.png", PIXELS[:1, :1].repeat(1100, 0).repeat(1100, 1))
        ).status_code
        == 413
    )


def test_a_full_queue_refuses_at_once(client, monkeypatch):
    release, places = threading.Event(), cores() + 1
    monkeypatch.setattr(server, "answer", lambda *_: {"held": release.wait(30)})
    with ThreadPoolExecutor(places + 1) as pool:
        posts = [pool.submit(client.post, "/detect", content=b"x") for _ in range(places + 1)]
        assert next(as_completed(posts)).result().status_code == 503
        release.set()
    assert sorted(post.result().status_code for post in posts) == [200] * places + [503]


def test_nothing_in_an_upload_opens_a_path_or_url(client, tmp_path):
    asked = []

    class Listener(BaseHTTPRequestHandler):
        def do_HEAD(self):
            asked.append(self.path)
            self.send_error(404)

        do_GET = do_HEAD

    with HTTPServer(("127.0.0.1", 0), Listener) as listener:
        threading.Thread(target=listener.serve_forever, daemon=True).start()
        for target in (
            f"/vsicurl/http://127.0.0.1:{listener.server_port}/a.tif",
            write_tif(tmp_path / "secret.tif", PIXELS),
        ):
            band = f'<VRTRasterBand dataType="Byte"><SimpleSource><SourceFilename>{target}</SourceFilename></SimpleSource></VRTRasterBand>'
            vrt = f'<VRTDataset rasterXSize="512" rasterYSize="512">{band * 3}</VRTDataset>'
            with rasterio.open(tagged := write_tif(tmp_path / "a.tif", PIXELS), "r+") as dataset:
                dataset.update_tags(ns="OVERVIEWS", OVERVIEW_FILX=target)
            # Named only now, or the GDAL that writes the file would itself go to fetch it.
            tagged.write_bytes(tagged.read_bytes().replace(b"OVERVIEW_FILX", b"OVERVIEW_FILE"))
            disguised = tagged.read_bytes().replace(b'domain="OVERVIEWS"', b"DoMaIn='overviews'")
            for upload in (vrt.encode(), tagged.read_bytes(), disguised, str(target).encode()):
                assert client.post("/detect", content=upload).status_code == 400
            tagged.unlink()  # GDAL would open it, and its overview, to write over it
        listener.shutdown()
    assert not asked
