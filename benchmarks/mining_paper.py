"""Figures 2, 4, 6 and 7 of Canévet and Fleuret, by replaying strategies on lattices scored once.

python benchmarks/mining_paper.py FACES_CLONE/data PEDESTRIANS_CLONE/data/images
"""

import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
from common import figure, save, show
from mining_lattices import experiments

from skysift.mining import Miner, Strategy, TableScorer
from skysift.mining.slope import distances_to_hard, run_pilot, with_slope
from skysift.pipelines.jobs import in_threads

# Scenes that show people or their likenesses: model-labelled, from thumbnails.
WITH_PEOPLE = {
    "1822587",
    "1981683",
    "313166",
    "417220",
    "446028",
    "bullring_sun_amoyglwvwppnboht",
    "candy_store_sun_aoqcvifuszwpcvcj",
    "cloister_indoor_sun_bqgzlqozpkodfxnm",
    "hanger_indoor_sun_bylwfssbshtjdlug",
    "park_sun_bcjpwnpxcrabfwdw",
}
SEEDS = range(3)
FALSE_RATES = np.logspace(-5, -2, 10)
PAPERS_K = 30_000


class Replay:
    """One strategy to exhaustion, remembering how many visits each find took."""

    def __init__(self, scorer, strategy):
        self.strategy, self.pilot = with_slope(scorer, strategy)
        miner = Miner(scorer, self.strategy)
        self.curve, horizon = [], 0.002
        while not miner.exhausted:
            self.curve.append((len(miner.advance(horizon)), miner.visited))
            horizon *= 1.15
        self.found, self.visits = miner.run(), miner.visited
        self.curve = np.array([*self.curve, (len(self.found), self.visits)])

    def visits_for(self, count):
        return np.interp(count, *self.curve.T, right=np.nan)


def study(name, experiment, axes):
    scorer = TableScorer(experiment.responses)
    base = Strategy(positive_radius=experiment.kind.positive_radius)

    def replays(seeds=SEEDS, **changes):
        return list(
            in_threads(lambda seed: Replay(scorer, replace(base, seed=seed, **changes)), seeds)
        )

    def mean(runs, value):
        return float(np.mean([value(run) for run in runs]))

    runs = {
        "no radius": replays(radius=0),
        "paper's slope": replays(slope="paper"),
        "share 0.95": replays(),
    }
    runs["share 0.92"] = replays(share=0.92)
    everything, all_visits = (
        mean(runs["no radius"], lambda r: len(r.found)),
        mean(runs["no radius"], lambda r: r.visits),
    )
    count = int(min(PAPERS_K, everything / 2))
    rows = [
        {
            "strategy": title,
            "slope": 0.0 if title == "no radius" else mean(own, lambda r: r.strategy.slope),
            "found_%": 100 * mean(own, lambda r: len(r.found)) / everything,
            "least_%": 100 * min(len(r.found) for r in own) / everything,
            "saving_to_exhaustion": all_visits / mean(own, lambda r: r.visits + r.pilot),
            "saving_at_K": mean(runs["no radius"], lambda r: r.visits_for(count))
            / mean(own, lambda r: r.visits_for(count) + r.pilot),
        }
        for title, own in runs.items()
    ]
    show(
        f"{name}: {scorer.flat.size:,} positions, {everything:,.0f} hard samples, K = {count:,}",
        rows,
    )
    slope = rows[2]["slope"]

    patches = run_pilot(scorer, base, 100).patches
    f, distance = map(
        np.concatenate, zip(*(distances_to_hard(patch, 0) for patch in patches), strict=True)
    )
    axes[0].plot(f[::5], distance[::5], "g.", markersize=1, alpha=0.3)
    for row, style in zip(rows[1:3], ("k--", "k"), strict=True):
        axes[0].plot([f.min(), 0], [-row["slope"] * f.min(), 0], style, label=row["strategy"])
    axes[0].set(
        title=f"Figure 2, {name}",
        xlabel="response",
        ylabel="distance to a hard sample",
        ylim=(0, 22),
    )

    sweeps = {
        "constant": [{"radius": r} for r in (2, 4, 8)],
        "adaptive": [{"slope": slope * k} for k in (0.5, 1.4, 2, 3)],
    }
    frontier = []
    for (title, changes), style in zip(sweeps.items(), ("ro-", "b.-"), strict=True):
        points = [
            (mean(own := replays(**change), lambda r: r.visits), mean(own, lambda r: len(r.found)))
            for change in changes
        ]
        axes[1].plot(*np.transpose(points), style, label=title)
        frontier += [
            {
                "radius": title,
                "value": float(*c.values()),
                "found_%": 100 * n / everything,
                "saving": all_visits / v,
            }
            for c, (v, n) in zip(changes, points, strict=True)
        ]
    show("Figure 4", frontier)
    for title, own in runs.items():
        axes[1].plot(
            mean(own, lambda r: r.visits),
            mean(own, lambda r: len(r.found)),
            "*",
            markersize=10,
            label=title,
        )
        axes[2].plot(*own[0].curve.T[::-1], label=title)
    axes[1].set(title="Figure 4", xlabel="visits", ylabel="hard samples found", xscale="log")
    axes[2].set(title="Figure 6", xlabel="visits", ylabel="hard samples found", xscale="log")

    minings = {
        title: [r.found[:count] for r in runs[title]] for title in ("no radius", "share 0.95")
    }
    for title, change in {
        "uniform": {"sampling": "uniform"},
        "erf": {"sampling": "erf"},
        "2.5 × slope": {"slope": 2.5 * slope},
    }.items():
        minings[title] = [
            Miner(scorer, replace(base, **{"slope": slope, "seed": seed} | change)).run(count)
            for seed in SEEDS
        ]
    classifiers = experiment.retrained([mined for own in minings.values() for mined in own])
    misses = {"before mining": experiment.miss_rates(experiment.first, FALSE_RATES)}
    for title in minings:
        misses[title] = np.mean(
            [experiment.miss_rates(next(classifiers), FALSE_RATES) for _ in SEEDS], axis=0
        )
    for title, rates in misses.items():
        axes[3].loglog(FALSE_RATES, rates, label=title)
    axes[3].set(title="Figure 7", xlabel="false positives a window", ylabel="miss rate")
    show(
        "Figure 7",
        [{"trained_on": title, "miss_rate_at_1e-4": rates[3]} for title, rates in misses.items()],
    )
    for axis in axes:
        axis.legend(fontsize=8)


if __name__ == "__main__":
    picture, axes = figure(2, 4)
    for (name, experiment), row in zip(
        experiments(*map(Path, sys.argv[1:]), WITH_PEOPLE), axes, strict=True
    ):
        study(name, experiment, row)
    save(picture, "mining-paper.png")
