import json
import os
import shutil
import subprocess
import sys
import sysconfig
import time
import zipfile

import pytest

from skysift.cli import console, demo
from skysift.cli.main import main
from skysift.runtime import Model
from tests.helpers import COMMAND, field, grid, read_csv, skysift, write_csv, write_tif


@pytest.fixture
def run(capsys):
    """The command in this process: its status, stdout and stderr."""

    def run(*arguments):
        with pytest.raises(SystemExit) as stop:
            main(list(map(str, arguments)))
        return stop.value.code, *capsys.readouterr()

    return run


def test_each_command_prints_one_json_object(run, model, unseen, tmp_path):
    def summary(*arguments):
        status, out, _ = run(*arguments, "--json")
        assert status == 0
        return json.loads(out)

    objects = len(read_csv(unseen / "labels.csv"))
    stored = summary("ingest", unseen, "-o", store := tmp_path / "store")
    assert (stored["scenes"], stored["objects"]) == (6, objects)
    mined = summary(
        "mine",
        model,
        store,
        "-o",
        tmp_path / "samples",
        "--count",
        9,
        "--margin",
        -9,
        "--radius",
        "none",
    )
    assert (
        mined["hard"] == 9 < mined["visited"]
        and mined["seconds"] > 0
        and mined["dense_windows"] > 0
    )
    found = summary("detect", model, unseen, "-o", tmp_path / "o.csv")
    assert (
        found["detections"]
        == len(read_csv(tmp_path / "o.csv"))
        == summary("evaluate", model, unseen)["found"]
    )
    assert {"windows", "rejected", "accepted", "seconds"} <= found["stages"][0].keys()
    patient = summary(
        "detect", model, unseen, "-o", tmp_path / "o.csv", "--overwrite", "--vote-limit", 9
    )
    assert patient["stages"][1]["windows"] > found["stages"][1]["windows"]
    summary("export", model, "-o", tmp_path / "again")
    assert Model.load(tmp_path / "again").checksum == Model.load(model).checksum
    for kind, path in {
        "model": model,
        "store": store,
        "samples": tmp_path / "samples",
        "image": unseen / "100.tif",
    }.items():
        assert summary("info", path)["kind"] == kind and kind in run("info", path)[1]


def test_mistakes_give_one_clear_line(run, model, unseen, tmp_path):
    bare = write_tif(tmp_path / "bare" / "a.tif", field(0)[0])
    (taken := tmp_path / "taken.csv").write_text("mine")
    out, others = tmp_path / "new", write_csv(tmp_path / "others.csv", [["z.tif", 1, 1, 9, 9, "x"]])
    for arguments, cause in [
        (("detect", model, tmp_path / "nowhere", "-o", f"{out}.csv"), "does not exist"),
        (("detect", tmp_path, bare, "-o", f"{out}.csv"), "not a model"),
        (("detect", model, bare, "-o", taken), "--overwrite"),
        (("detect", model, bare, "-o", f"{out}.xlsx"), "must end in"),
        (("detect", model, others, "-o", f"{out}.csv"), "not an image"),
        (("detect", model, bare, "-o", f"{out}.csv", "--", "--runner=Nonsense"), "Beam refuses"),
        (("train", bare, "-o", out), "No labels were found"),
        (("train", bare, "--labels", others, "-o", out), "match none of the images"),
        (
            (
                "train",
                bare,
                "--labels",
                write_csv(tmp_path / "few.csv", [["a.tif", 1, 1, 9, 9, "x"]]),
                "-o",
                out,
            ),
            "at least 8",
        ),
        (("evaluate", model, unseen, "--labels", tmp_path / "no.csv"), "does not exist"),
        (("mine", model, unseen, "-o", out), "not a store"),
        (("mine", model, unseen, "-o", out, "--count", "many"), "--count"),
    ]:
        status, printed, errors = run(*arguments)
        (line,) = (line for line in errors.splitlines() if not line.endswith("..."))
        assert (status, printed) == (1, "") and cause in line
    assert taken.read_text() == "mine" and not list(tmp_path.glob("new*"))


def test_failed_images_give_a_non_zero_status(run, model, unseen, tmp_path):
    shutil.copytree(unseen, tmp_path / "im")
    (tmp_path / "im" / "100.tif").write_bytes(b"junk")
    status, _, errors = run("detect", model, tmp_path / "im", "-o", tmp_path / "o.csv")
    assert status == 3 and "o.csv.status.csv" in errors and read_csv(tmp_path / "o.csv")


def test_train_names_the_install_command(run, unseen, tmp_path, monkeypatch):
    monkeypatch.setattr(console, "find_spec", lambda name: name != "torch")
    assert 'pip install ".[train]"' in run("train", unseen, "-o", tmp_path / "m")[2]


def test_after_kill_9_the_same_command_finishes(model, tmp_path):
    pixels = field(0, 1600, 1600)[0]
    for i in range(32):
        write_tif(tmp_path / "im" / f"{i}.tif", pixels[i:], grid(2000 * i))
    arguments = ["detect", model, tmp_path / "im", "--json", "-o"]
    with subprocess.Popen(
        [*COMMAND, *arguments, tmp_path / "o.csv"], stderr=subprocess.DEVNULL
    ) as process:
        while process.poll() is None and not list(tmp_path.glob(".o.csv.work/*/scanned/*.arrow")):
            time.sleep(0.002)
        process.kill()
    assert not (tmp_path / "o.csv").exists()
    assert json.loads(skysift(*arguments, tmp_path / "o.csv").stdout)["reused_batches"] > 0
    skysift(*arguments, tmp_path / "straight.csv")
    assert (tmp_path / "o.csv").read_bytes() == (tmp_path / "straight.csv").read_bytes()


def test_the_demo_finds_tombs_and_says_that_they_are_synthetic(run, tmp_path, monkeypatch):
    for name, value in (("TRAINING_SCENES", 3), ("SIDE", 700), ("EFFORT", 0.1)):
        monkeypatch.setattr(demo, name, value)
    status, out, _ = run("demo", tmp_path / "demo")
    assert (
        status == 0
        and "synthetic" in out
        and (tmp_path / "demo" / "found.png").stat().st_size > 10_000
    )
    assert len(json.loads((tmp_path / "demo" / "found.geojson").read_text())["features"]) > 100
    assert "--overwrite" in run("demo", tmp_path / "demo")[2]


def test_the_wheel_works_outside_the_checkout(request, model, unseen, tmp_path):
    ignore = shutil.ignore_patterns(".*", "__pycache__", "*.egg-info", "build", "skysift-demo")
    shutil.copytree(request.config.rootpath, tmp_path / "source", ignore=ignore)
    build = [
        sys.executable,
        "-m",
        "build",
        "--wheel",
        "--no-isolation",
        "--outdir",
        tmp_path,
        tmp_path / "source",
    ]
    subprocess.run(build, check=True, capture_output=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(site := tmp_path / "site")
    source = tmp_path / "source"
    wanted = {
        p.relative_to(source) for d in source.glob("*/py.typed") for p in d.parent.rglob("*.py")
    }
    assert {p.relative_to(site / "skysift") for p in site.rglob("*.py")} == wanted
    # Without site's start-up, the editable install is not there to fall back on.
    path = os.pathsep.join([str(site), sysconfig.get_path("purelib")])
    command = [sys.executable, "-S", *COMMAND[1:], "detect", model, unseen, "-o", "o.csv"]
    subprocess.run(command, check=True, cwd=tmp_path, env=os.environ | {"PYTHONPATH": path})
    assert read_csv(tmp_path / "o.csv")
