"""What the benchmarks share."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import psutil

from skysift.cli.console import table

COMMAND = [sys.executable, "-m", "skysift.cli"]
FIGURES = Path(__file__).parents[1] / "docs" / "figures"


def measured(command):
    """Run a command: its stdout, its wall seconds and its peak resident megabytes."""
    start, peak = time.perf_counter(), 0
    with subprocess.Popen(
        list(map(str, command)), stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True
    ) as process:
        watched = psutil.Process(process.pid)
        while True:
            try:
                out = process.communicate(timeout=0.05)[0]
                break
            except subprocess.TimeoutExpired:
                peak = max(peak, watched.memory_info().rss)
    if process.returncode:
        raise SystemExit(f"{' '.join(map(str, command))} failed")
    return out, time.perf_counter() - start, peak / 2**20


def skysift(*arguments):
    """A command's summary, with the whole process's `wall` seconds and `peak_mb`."""
    out, seconds, peak = measured([*COMMAND, *arguments, "--json"])
    return json.loads(out) | {"wall": seconds, "peak_mb": peak}


def labelled(data, split):
    """The arguments for DATA/split: with split.csv if there is one, or labels beside the images."""
    labels = data / f"{split}.csv"
    return [data / split, *(["--labels", labels] if labels.exists() else [])]


def repeated(sources, count, folder):
    """A folder of `count` files that are the sources over and over, under new names."""
    folder.mkdir(parents=True, exist_ok=True)
    for i in range(count):
        source = sources[i % len(sources)]
        if not (link := folder / f"{i:06d}{source.suffix}").exists():
            os.symlink(source.resolve(), link)
    return folder


def show(title, rows):
    print(
        f"\n{title}\n{table([{k: v.item() if isinstance(v, np.generic) else v for k, v in row.items()} for row in rows])}",
        flush=True,
    )


def figure(rows, columns):
    import matplotlib

    matplotlib.use("Agg")
    from matplotlib import pyplot

    return pyplot.subplots(rows, columns, figsize=(4.3 * columns, 3.4 * rows), layout="constrained")


def save(picture, name):
    FIGURES.mkdir(exist_ok=True)
    picture.savefig(FIGURES / name, dpi=80)
