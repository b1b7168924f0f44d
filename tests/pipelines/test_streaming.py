import json
import shutil
import signal
import subprocess
import time
from contextlib import contextmanager

from skysift.pipelines import watch
from skysift.runtime.detector import Settings
from tests.helpers import COMMAND, field, read_csv, write_photo


def wait_for(path):
    for _ in range(1200):
        if path.exists():
            return path
        time.sleep(0.05)
    raise AssertionError(f"{path} never came")


@contextmanager
def watching(model, folder):
    command = [*COMMAND, "detect", model, folder / "in", "-o", folder / "out", "--watch"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


def test_each_arrival_gives_its_result_once_across_restarts(model, detector, unseen, tmp_path):
    (inbox := tmp_path / "in").mkdir()
    out = tmp_path / "out"
    shutil.copy(unseen / "100.tif", inbox)
    photo = write_photo(tmp_path / "p.jpg", field(5)[0])
    with watching(model, tmp_path) as process:
        features = json.loads(wait_for(out / "100.tif.geojson").read_text())["features"]
        assert len(features) == len(detector.detect(unseen / "100.tif"))
        (inbox / "day2").mkdir()
        with open(inbox / "day2" / "slow.jpg", "wb", buffering=0) as file:
            file.write(photo.read_bytes()[:20_000])
            time.sleep(1.5)
            assert not list(out.glob("day2/*")), "a copy that has stalled is waited for"
            file.write(photo.read_bytes()[20_000:])
        assert len(read_csv(wait_for(out / "day2" / "slow.jpg.csv"))) == len(detector.detect(photo))
        time.sleep(0.2)
        process.send_signal(signal.SIGINT)
        assert process.wait(20) == 0 and "Traceback" not in process.stderr.read()

    (out / "100.tif.geojson").unlink()
    shutil.copy(unseen / "101.tif", inbox)
    with watching(model, tmp_path):
        wait_for(out / "101.tif.geojson")
        shutil.copy(unseen / "102.tif", inbox)
        wait_for(out / "102.tif.geojson")
    assert sorted(path.name for path in out.glob("[!.]*")) == [
        "101.tif.geojson",
        "102.tif.geojson",
        "day2",
    ]


def test_a_bad_file_gets_a_complaint_until_it_is_mended(
    model, detector, unseen, tmp_path, monkeypatch
):
    monkeypatch.setattr(watch, "PATIENCE", 0)
    arrivals = watch.Arrivals(
        str(model),
        detector.model.checksum,
        "cpu",
        Settings(),
        (str(tmp_path),),
        str(tmp_path / "out"),
        ".csv",
    )
    (path := tmp_path / "a.tif").write_bytes(b"junk")
    assert arrivals(str(path)) == {"failures": 1}
    assert "damaged" in (tmp_path / "out" / "a.tif.error.txt").read_text()
    shutil.copy(unseen / "100.tif", path)
    assert arrivals(str(path))["images"] == 1 and arrivals(str(path)) == {}
    assert [path.name for path in (tmp_path / "out").glob("a.*")] == ["a.tif.csv"]
