"""What the dense stage and the adaptive radius each save when mining a trained model.

python benchmarks/mining_cnn.py MODEL STORE WORK
"""

import sys
import time
from dataclasses import replace
from pathlib import Path

from common import figure, save, show

from skysift.mining import Miner
from skysift.pipelines.jobs import in_threads
from skysift.pipelines.mine import DEFAULT_STRATEGY, Mining, mine
from skysift.runtime.detector import cores


def best_dense_pass(mining, count):
    """Seconds to find `count` hard samples by scoring, image after image, all that the dense stage leaves.

    The verifier's crops are resampled, so neighbouring windows have no convolutions to share.
    """
    start, found = time.perf_counter(), 0

    def one(scene):
        scorer = mining.scorer([scene])
        return len(Miner(scorer, replace(mining.strategy, radius=0), scorer.keys).run())

    for hard in in_threads(one, mining.scenes()):
        if (found := found + hard) >= count:
            break
    return time.perf_counter() - start


def single_window_rate(mining):
    """Windows a second on all cores with no dense stage, and how many windows there are."""
    scenes = mining.scenes()
    scorer = replace(mining, dense=False).scorer(scenes[:4])
    miner, start = Miner(scorer, replace(mining.strategy, radius=0)), time.perf_counter()
    miner.advance(0.1)
    return miner.visited / (time.perf_counter() - start) * cores(), miner.positions * len(
        scenes
    ) / 4


def main(model, store, work):
    base = Mining.of(model, store)

    def run(count=None, **changes):
        job = replace(base, count=count, strategy=replace(DEFAULT_STRATEGY, **changes))
        return mine(job, Path(work, "samples"), overwrite=True)

    run(10)  # start-up is in none of the timings
    runs = {
        "none": run(radius=0),
        "adaptive": run(),
        "adaptive, seed 1": run(seed=1),
        "paper's slope": run(slope="paper"),
        "constant 2": run(radius=2),
    }
    full = runs["none"]
    rows = [
        {
            "radius": name,
            "slope": r["strategy"]["slope"] if r["strategy"]["radius"] == "adaptive" else None,
            **{key: r[key] for key in ("visited", "hard", "seconds")},
            "saving": full["visited"] / r["visited"],
            "found_%": 100 * r["hard"] / full["hard"],
        }
        for name, r in runs.items()
    ]
    show(f"To exhaustion; the dense stage leaves {full['positions']:,} positions", rows)

    rate, windows = single_window_rate(base)
    timings = []
    for count in (full["hard"] * tenths // 10 for tenths in (1, 5, 9)):
        ours, masked = run(count), run(count, radius=0)
        singly = windows * count / full["hard"] / rate
        timings.append(
            {
                "K": count,
                "every_window_s": singly,
                "dense_mask_s": masked["seconds"],
                "miner_s": ours["seconds"],
                "in_all": singly / ours["seconds"],
                "best_dense_pass_s": best_dense_pass(base, count),
            }
        )
    show(
        f"K samples; every window is {windows:,.0f} at {rate:,.0f} a second, extrapolated", timings
    )

    picture, axis = figure(1, 1)
    for row in rows:
        axis.plot(row["visited"] / 1000, row["hard"], "o", label=row["radius"])
    axis.set(xlabel="thousands of windows scored", ylabel="hard samples found")
    axis.set(xlim=(0, None), ylim=(0, 1.1 * full["hard"]))
    axis.legend(loc="lower right")
    save(picture, "mining-cnn.png")


if __name__ == "__main__":
    main(*sys.argv[1:])
