"""Kills, streaming latency, serving, and memory over many files, on this machine.

python benchmarks/production.py MODEL IMAGES WORK [kills] [streaming] [clients] [tiles]
"""

import http.client
import os
import shutil
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

import cv2
import numpy as np
import psutil
from common import repeated, serving, show, skysift, started, wait_until

from skysift.pipelines.jobs import in_threads
from skysift.runtime import Detector

RANDOM = np.random.default_rng(0)


def tiles(model, images, work):
    small = [work / f"small{i}.jpg" for i in range(len(images))]
    for image, path in zip(images, small, strict=True):
        cv2.imwrite(str(path), cv2.imread(str(image))[1000:1256, 1000:1256])
    rows = []
    for count in (10_000, 100_000):
        result = skysift(
            "detect",
            model,
            repeated(small, count, work / f"tiles{count}"),
            "-o",
            work / "found.csv",
            "--overwrite",
        )
        rows.append({key: result[key] for key in ("images", "wall", "peak_mb")})
    show("256 px tiles", rows)


def kills(model, images, work):
    folder = repeated(images, 400, work / "four hundred")
    command = "detect", model, folder, "-o"
    seconds = skysift(*command, work / "straight.csv", "--overwrite")["wall"]
    wanted, output = (work / "straight.csv").read_bytes(), work / "killed.csv"
    killed = finished = wrong = 0
    output.unlink(missing_ok=True)
    while killed < 20 or not finished:
        with started(*command, output) as process:
            try:
                process.wait(RANDOM.uniform(0.15, 0.6) * seconds if killed < 20 else None)
            except subprocess.TimeoutExpired:
                killed += 1
        if output.exists():
            finished, wrong = finished + 1, wrong + (output.read_bytes() != wanted)
            output.unlink()
    rows = [{"job": "batch", "kills": killed, "results": finished, "wrong": wrong}]

    inbox, out = work / "inbox", work / "stream"
    for stale in (inbox, out):
        shutil.rmtree(stale, ignore_errors=True)
    for turn in range(1, 21):
        repeated(images, 20 * turn, inbox)
        before = len(list(out.glob("*.csv")))
        with started("detect", model, inbox, "-o", out, "--watch"):
            wait_until(lambda before=before: len(list(out.glob("*.csv"))) > before)
            time.sleep(RANDOM.uniform(0, 0.2))
    with started("detect", model, inbox, "-o", out, "--watch"):
        wait_until(lambda: len(list(out.glob("*.csv"))) >= 400)
    lines = Counter(
        line for path in out.glob("[!.]*") for line in path.read_bytes().splitlines()[1:]
    )
    rows.append(
        {
            "job": "streaming",
            "kills": 20,
            "results": len(list(out.glob("[!.]*"))),
            "wrong": int(lines != Counter(wanted.splitlines()[1:])),
        }
    )
    show("kill -9 at random moments", rows)


def streaming(model, images, work):
    inbox, out = work / "arrivals", work / "arrived"
    for stale in (inbox, out):
        shutil.rmtree(stale, ignore_errors=True)
    inbox.mkdir()
    delays = []
    with started("detect", model, inbox, "-o", out, "--watch") as process:
        for i in range(41):
            shutil.copyfile(images[i % len(images)], inbox / f"{i}.jpg")
            start = time.perf_counter()
            wait_until((out / f"{i}.jpg.csv").exists)
            delays.append(time.perf_counter() - start)
            time.sleep(RANDOM.uniform(0, 0.3))
        time.sleep(7)
        idle = psutil.Process(process.pid).cpu_percent(20)
    show(
        "Streaming, 40 arrivals",
        [
            {
                "median_s": np.median(delays[1:]),
                "p95_s": np.percentile(delays[1:], 95),
                "idle_%": idle,
            }
        ],
    )


def clients(model, images, work):
    detector, bodies = Detector.load(model), [path.read_bytes() for path in images]
    detector.detect(images[0])
    start = time.perf_counter()
    in_process = len(list(in_threads(detector.detect, images * 15))) / (time.perf_counter() - start)
    with serving(model) as (process, port):
        end, memory, watched = time.perf_counter() + 60, [], psutil.Process(process.pid)

        def client(number):
            connection, statuses = (
                http.client.HTTPConnection("127.0.0.1", port, timeout=30),
                Counter(),
            )
            while time.perf_counter() < end:
                connection.request(
                    "POST", "/detect", bodies[(number + statuses.total()) % len(bodies)]
                )
                (response := connection.getresponse()).read()
                statuses[response.status] += 1
                if number == 0:
                    memory.append(watched.memory_info().rss / 2**20)
            return statuses

        statuses = sum(in_threads(client, range(32), 32), Counter())
    thirds = [max(part) for part in np.array_split(memory, 3)]
    row = {
        "statuses": str(dict(statuses)),
        "a_second": statuses[200] / 60,
        "of_in_process_%": 100 * statuses[200] / 60 / in_process,
    }
    show(
        "32 clients for a minute, on the same two cores",
        [row | {"peak_mb_by_third": " ".join(f"{m:.0f}" for m in thirds)}],
    )


if __name__ == "__main__":
    model, images, work, *names = sys.argv[1:]
    os.makedirs(work, exist_ok=True)
    for part in (kills, streaming, clients, tiles):
        if part.__name__ in names or not names:
            part(model, sorted(Path(images).glob("*.jpg")), Path(work))
