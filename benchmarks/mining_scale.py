"""The miner's bookkeeping alone.

python benchmarks/mining_scale.py
"""

import time

import numpy as np
from common import show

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


def main():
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


if __name__ == "__main__":
    main()
