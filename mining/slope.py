"""Learning the slope of the adaptive radius on a few densely scored patches (section 2.1)."""

import math
from dataclasses import dataclass, replace

import numpy as np

from skysift.mining.miner import Mined, Miner, Strategy
from skysift.mining.scorers import Scorer, TableScorer
from skysift.schemas.values import Array

PATCH_SIDE = 30
PATCHES = 32
SEARCH_VISITS = 20_000
REPLAYS = 8
SLOPES = (0.02, 500.0)
UNINFORMED_SLOPE = 1.0
"""For when the pilot meets no hard sample to learn from."""


@dataclass
class Pilot:
    patches: list[Array]
    """Responses round hard samples drawn at random; NaN where no visit is allowed."""
    visited: int


def run_pilot(scorer: Scorer, strategy: Strategy, patches: int = PATCHES) -> Pilot:
    search = Miner(scorer, replace(strategy, radius=0, sampling="size", seed=strategy.seed + 1))
    seeds = search.run(patches, max(SEARCH_VISITS, search.positions / 200))
    pilot = Pilot([], search.visited)
    for scene, x, y in zip(seeds.scenes, seeds.x, seeds.y, strict=True):
        left, top = max(0, x - PATCH_SIDE // 2), max(0, y - PATCH_SIDE // 2)
        free = scorer.lattice(scene)[top : top + PATCH_SIDE, left : left + PATCH_SIDE]
        rows, columns = np.nonzero(free)
        patch = np.full(free.shape, np.nan)
        patch[free] = scorer.score(np.full(len(rows), scene), columns + left, rows + top)
        pilot.patches.append(patch)
        pilot.visited += len(rows)
    return pilot


def distances_to_hard(patch: Array, margin: float) -> tuple[Array, Array]:
    """The pairs (f(U), R) of the paper's Figure 2, for a patch's easy positions."""
    from scipy.ndimage import distance_transform_edt  # slow to import

    easy = patch < margin
    return patch[easy], distance_transform_edt(~(patch >= margin))[easy]


def paper_slope(patches: list[Array], margin: float) -> float:
    """The mean of the ten lowest R / (m − f)."""
    pairs = [distances_to_hard(patch, margin) for patch in patches]
    ratios = np.sort(np.concatenate([distances / (margin - f) for f, distances in pairs]))
    return float(ratios[:10].mean()) if len(ratios) else UNINFORMED_SLOPE


def share_slope(patches: list[Array], strategy: Strategy) -> float:
    """The steepest slope that, replayed on the patches, finds the target share of hard samples."""
    table = TableScorer(patches * REPLAYS)

    def found(slope: float) -> Array:
        mined = Miner(table, replace(strategy, slope=slope)).run()
        return np.bincount(mined.scenes % len(patches), minlength=len(patches))

    everything = np.maximum(found(0), 1)
    low, high = SLOPES
    for _ in range(9):
        middle = math.sqrt(low * high)
        # Each patch stands for the one hard sample that it was drawn round, so they weigh alike.
        enough = (found(middle) / everything).mean() >= strategy.share
        low, high = (middle, high) if enough else (low, middle)
    return low


def with_slope(scorer: Scorer, strategy: Strategy) -> tuple[Strategy, int]:
    """The strategy with a number for its slope, and the visits that it took to learn it."""
    if strategy.radius != "adaptive" or not isinstance(strategy.slope, str):
        return strategy, 0
    pilot = run_pilot(scorer, strategy)
    if not pilot.patches:
        slope = UNINFORMED_SLOPE
    elif strategy.slope == "paper":
        slope = paper_slope(pilot.patches, strategy.margin)
    else:
        slope = share_slope(pilot.patches, strategy)
    return replace(strategy, slope=slope), pilot.visited


def mine(
    scorer: Scorer, count: int | None = None, strategy: Strategy | None = None
) -> tuple[Mined, int]:
    """The first `count` hard samples, or all, and how many positions were scored to find them."""
    strategy, pilot_visits = with_slope(scorer, strategy or Strategy())
    miner = Miner(scorer, strategy)
    return miner.run(count), miner.visited + pilot_visits
