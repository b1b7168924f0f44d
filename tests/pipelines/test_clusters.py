"""Dask and S3 for real, on loopback; Dataflow as far as it goes with no network."""

import json
import socket
import threading
import time

import psutil
import pyarrow.parquet as pq
import pytest
import rasterio.shutil

from skysift.formats import files
from skysift.formats.probe import probe
from skysift.formats.working import View
from skysift.mining import Strategy
from skysift.pipelines.detect import detect
from skysift.pipelines.ingest import ingest
from skysift.pipelines.inputs import Data
from skysift.pipelines.jobs import Execution
from skysift.pipelines.mine import Mining, mine
from skysift.pipelines.streaming import paths_in
from skysift.schemas.errors import InputError
from skysift.schemas.manifest import Imagery
from skysift.schemas.values import Rect, Source
from tests.helpers import field, grid, read_csv, skysift, write_tif


@pytest.fixture(scope="module")
def cluster():
    from distributed import LocalCluster

    with LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        worker_dashboard_address="127.0.0.1:0",
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
    ) as local:
        yield local


def on_dask(cluster):
    return Execution(("--runner=DaskRunner", f"--dask_client_address={cluster.scheduler_address}"))


def test_ingest_and_mine_on_dask_give_the_local_result(cluster, model, images, store, tmp_path):
    ingest(Data.of(images), tmp_path / "store", on_dask(cluster))
    assert pq.read_table(tmp_path / "store" / "scenes") == pq.read_table(store / "scenes")
    mining = Mining.of(
        model, store, strategy=Strategy(margin=-8, slope=1.0), count=30, shard_bytes=300_000
    )
    mine(mining, tmp_path / "dask", on_dask(cluster))
    mine(mining, tmp_path / "local")
    assert pq.read_table(tmp_path / "dask" / "samples.parquet") == pq.read_table(
        tmp_path / "local" / "samples.parquet"
    )


def test_detect_on_dask_survives_a_killed_worker(cluster, model, tmp_path):
    pixels = field(0, 1600, 1600)[0]
    for i in range(48):
        write_tif(tmp_path / "im" / f"{i}.tif", pixels[i:], grid(2000 * i))
    victim, seen = next(iter(cluster.workers.values())).pid, []

    def kill_in_the_middle():
        while not (done := len(list(tmp_path.glob(".dask.csv.work/*/scanned/*.arrow")))):
            time.sleep(0.005)
        psutil.Process(victim).kill()
        seen.append(done)

    threading.Thread(target=kill_in_the_middle, daemon=True).start()
    summary = detect(
        model, Data.of(tmp_path / "im"), tmp_path / "dask.csv", execution=on_dask(cluster)
    )
    detect(model, Data.of(tmp_path / "im"), tmp_path / "local.csv")
    assert seen[0] < summary["batches"] and read_csv(tmp_path / "dask.csv") == read_csv(
        tmp_path / "local.csv"
    )


@pytest.fixture
def bucket(monkeypatch):
    import s3fs
    from moto.server import ThreadedMotoServer

    (server := ThreadedMotoServer("127.0.0.1", 0, verbose=False)).start()
    monkeypatch.setenv("AWS_ENDPOINT_URL", "http://{}:{}".format(*server.get_host_and_port()))
    for name, value in (
        ("ACCESS_KEY_ID", "dummy"),
        ("SECRET_ACCESS_KEY", "dummy"),
        ("DEFAULT_REGION", "us-east-1"),
    ):
        monkeypatch.setenv(f"AWS_{name}", value)
    s3fs.S3FileSystem.clear_instance_cache()
    files.filesystem("s3://").mkdir(name := f"bucket{server.get_host_and_port()[1]}")
    yield f"s3://{name}"
    server.stop()


def test_images_stores_models_and_outputs_in_a_bucket(bucket, model, unseen, tmp_path):
    s3 = files.filesystem(bucket)
    s3.put(str(unseen), f"{bucket}/im", recursive=True)
    s3.put(str(model), f"{bucket}/model", recursive=True)
    ingest(Data.of(f"{bucket}/im"), f"{bucket}/store")
    mining = Mining.of(
        f"{bucket}/model", f"{bucket}/store", strategy=Strategy(margin=-8, slope=1.0), count=5
    )
    assert mine(mining, f"{bucket}/samples")["hard"] == 5
    detect(model, Data.of(unseen), tmp_path / "local.csv")
    for data in ("im", "im/*.tif", "store"):
        detect(f"{bucket}/model", Data.of(f"{bucket}/{data}"), f"{bucket}/o.csv", overwrite=True)
        assert s3.cat(f"{bucket}/o.csv") == (tmp_path / "local.csv").read_bytes()
    assert sorted(map(files.name, s3.ls(bucket))) == ["im", "model", "o.csv", "samples", "store"]


@pytest.mark.parametrize(("scale", "share"), [(1, 1 / 8), (0.5, 1 / 5)])
def test_a_cog_is_read_by_ranges_and_paying_is_opt_in(bucket, tmp_path, monkeypatch, scale, share):
    """At half scale an overview is opened too, and checked against a block of the full image."""
    import s3fs

    rasterio.shutil.copy(
        write_tif(tmp_path / "a.tif", field(0, 4000, 4000)[0]),
        tmp_path / "cog.tif",
        driver="COG",
        compress="none",
    )
    files.filesystem(bucket).put_file(str(tmp_path / "cog.tif"), url := f"{bucket}/cog.tif")
    fetched, fetch = [], s3fs.S3File._fetch_range
    monkeypatch.setattr(
        s3fs.S3File, "_fetch_range", lambda f, a, b: (fetched.append(b - a), fetch(f, a, b))[1]
    )
    imagery = Imagery(
        bands=("red", "green", "blue"), dtype="uint8", low=(0,) * 3, high=(255,) * 3,
        resolution=None, scale=scale,
    )  # fmt: skip
    remote, local = (
        View.of(Source.of(probe(p)), imagery).tile(Rect(600, 600, 800, 800))
        for p in (url, str(tmp_path / "cog.tif"))
    )
    assert (remote.pixels == local.pixels).all() and remote.pixels.any()
    assert 0 < sum(fetched) < (tmp_path / "cog.tif").stat().st_size * share
    assert not files.filesystem(url).req_kw
    monkeypatch.setenv(files.REQUESTER_PAYS, "1")
    assert files.filesystem(url).req_kw == {"RequestPayer": "requester"}


GPU = [
    "--dataflow_service_options=worker_accelerator=type:nvidia-l4;count:1;install-nvidia-driver:latest",
    "--experiments=no_use_multiple_sdk_containers",
]


@pytest.mark.parametrize("kind", ["ingest", "mine", "detect", "gpu", "watch", "pubsub"])
def test_jobs_translate_for_dataflow(kind, model, store, unseen, tmp_path):
    command, step = {
        "ingest": (["ingest", unseen, "-o", tmp_path / "store"], "Storing scenes"),
        "mine": (
            ["mine", model, store, "-o", tmp_path / "samples", "--slope", 1, "--count", "all"],
            "Mining",
        ),
        "detect": (["detect", model, unseen, "-o", tmp_path / "o.parquet"], "Scanning"),
        "gpu": (
            ["detect", model, unseen, "-o", tmp_path / "o.parquet", "--device", "cuda"],
            "Scanning",
        ),
        "watch": (["detect", model, unseen, "-o", tmp_path / "out", "--watch"], "Watch"),
        "pubsub": (
            [
                "detect",
                model,
                "projects/project/subscriptions/tiles",
                "-o",
                tmp_path / "out",
                "--watch",
            ],
            "Messages",
        ),
    }[kind]
    (tmp_path / "staging").mkdir()
    with socket.socket() as unused:  # a localhost endpoint keeps Beam from looking for credentials
        unused.bind(("127.0.0.1", 0))
        done = skysift(
            *command, "--", "--runner=DataflowRunner", "--no_auth", "--project=project", "--region=europe-west1",
            "--sdk_location=container", "--sdk_container_image=example/skysift:1",
            f"--dataflow_endpoint=http://localhost:{unused.getsockname()[1]}", f"--temp_location={tmp_path}/temp",
            f"--staging_location={tmp_path}/staging", f"--template_location={tmp_path}/job.json", *GPU * (kind == "gpu"),
        )  # fmt: skip
    text = (tmp_path / "job.json").read_text()
    assert "not run" in done.stderr and "example/skysift:1" in text
    assert ("STREAMING" in str(json.loads(text)["type"])) == (kind in ("watch", "pubsub"))
    assert ("nvidia-l4" in text) == (kind == "gpu")
    (graph,) = (path.read_bytes() for path in (tmp_path / "staging").rglob("pipeline.pb"))
    assert step.encode() in graph and b"Count" in graph and len(graph) < 200_000, (
        "no model or pixels travel in it"
    )


def test_dataflow_refuses_paths_that_only_the_launcher_has(model, unseen, tmp_path):
    with pytest.raises(InputError, match="workers cannot reach"):
        detect(
            model,
            Data.of(unseen),
            tmp_path / "o.csv",
            execution=Execution(
                ("--runner=DataflowRunner", "--no_auth", "--dataflow_endpoint=http://localhost:1")
            ),
        )


def test_pubsub_messages():
    messages = [
        b"gs://b/a.tif\n",
        b'{"bucket": "b", "name": "c.jpg"}',
        b'{"bucket": "b", "name": "c.txt"}',
        b"{",
        b"/etc/a.tif",
        b"\xff",
    ]
    assert [path for message in messages for (path,) in paths_in(message)] == [
        "gs://b/a.tif",
        "gs://b/c.jpg",
    ]
