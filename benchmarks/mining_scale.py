"""The miner's bookkeeping alone, and the whole job on a store ten times the size.

python benchmarks/mining_scale.py MODEL DATA WORK
"""

import csv
import sys
import time
from pathlib import Path

import numpy as np
from common import repeated, show, skysift

from skysift.mining import Miner, Strategy


class FreeScorer:
    free = np.ones((128, 128), bool)
    responses = np.random.default_rng(0).normal(-3, 1, 4096)

    def __len__(self):
        return 100_000

    def lattice(self, scene):
        return self.free

    def score(self, scenes, x, y):
        return self.responses[: len(x)]


def main(model, data, work):
    rows = []
    for sampling in ("uniform", "size", "unexplored", "erf"):
        miner = Miner(FreeScorer(), Strategy(slope=1.5, sampling=sampling))
        miner.run(1)
        start, before = time.perf_counter(), miner.visited
        miner.run(10**6, visits=8e6)
        rows.append(
            {
                "sampling": sampling,
                "million_visits_a_second": (miner.visited - before)
                / (time.perf_counter() - start)
                / 1e6,
            }
        )
    show("100,000 scenes, a free scorer, discs of about 4 px, one core", rows)

    sources, rows = sorted((data / "train").iterdir())[:24], []
    with (data / "train.csv").open() as file:
        header, *labels = csv.reader(file)
    for count in (24, 240):
        folder = repeated(sources, count, work / f"images{count}")
        copies = [
            [f"{i:06d}.jpg", *row[1:]]
            for i in range(count)
            for row in labels
            if row[0] == sources[i % 24].name
        ]
        with (folder / "labels.csv").open("w", newline="") as file:
            csv.writer(file).writerows([header, *copies])
        skysift("ingest", folder, "-o", work / "store", "--overwrite")
        result = skysift(
            "mine", model, work / "store", "-o", work / "samples", "--count", "all", "--overwrite"
        )
        rows.append(
            {
                "images": count,
                **{key: result[key] for key in ("hard", "visited", "wall", "peak_mb")},
            }
        )
    show("mine --count all", rows)


if __name__ == "__main__":
    main(sys.argv[1], *map(Path, sys.argv[2:]))
