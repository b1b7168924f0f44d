"""The miner: pick a scene, score an unvisited position, discard a disc round it (section 2).

The paper's one process is run here as a clock in each scene. Visits to scene n come at random with
the rate of its weight, so in order of time they fall on scenes with the paper's p(S_n). A scene's
visits and their times depend on nothing but its own stream, so any division into shards finds the
same samples, and the earliest K are those that one process would have stopped at. The sum tree
picks which scenes, of those whose clocks are short of the horizon, fill the next batch.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, get_args

import numpy as np

from skysift.geometry.jit import compiled
from skysift.mining import lattice, sum_tree
from skysift.mining.scorers import Scorer
from skysift.schemas.errors import InputError
from skysift.schemas.values import Array, Rows

Sampling = Literal["uniform", "size", "unexplored", "erf"]
UNIFORM, SIZE, UNEXPLORED, ERF = range(4)
BATCH = 1024
LARGEST_BLOCK = 256


@dataclass(frozen=True)
class Strategy:
    radius: Literal["adaptive"] | float = "adaptive"
    """r⁻ round an easy sample: a constant, 0 to discard nothing, or slope × (margin − response)."""
    slope: Literal["share", "paper"] | float = "share"
    """The paper's a, or how to estimate it: for a `share` of hard samples found, or as it does."""
    share: float = 0.95
    positive_radius: float = 2
    """r⁺ round a hard sample."""
    margin: float = 0
    """m: a sample is hard if its response reaches this."""
    sampling: Sampling = "size"
    seed: int = 0


@dataclass
class Mined(Rows):
    scenes: Array
    x: Array
    y: Array
    scores: Array
    times: Array
    """When the one global process finds each."""


class _Rule(NamedTuple):
    constant: float
    slope: float
    positive_radius: float
    margin: float
    sampling: int


SCENE = np.dtype(
    [
        *(
            (name, np.int64)
            for name in ("height", "width", "first", "live", "size", "free", "seen")
        ),
        *((name, np.float64) for name in ("clock", "mean", "squares")),
    ]
)


@compiled
def _weight(scenes: Array, n: int, rule: _Rule) -> float:
    """p(S_n) of section 2.2, before it is normalised."""
    scene = scenes[n]
    if scene.free == 0:
        return 0.0
    if rule.sampling == UNIFORM:
        return 1.0
    if rule.sampling == SIZE:
        return float(scene.size)
    if rule.sampling == UNEXPLORED:
        return float(scene.free)
    # A share of positions cannot pass 1, which also serves as the cap where r⁺ = 0.
    share = 1 / max(1.0, math.pi * rule.positive_radius**2)
    if scene.seen >= 2:  # until then a scene is taken to be as promising as any can be
        deviation = max(math.sqrt(scene.squares / (scene.seen - 1)), 1e-9)
        tail = 0.5 * math.erfc((rule.margin - scene.mean) / (math.sqrt(2) * deviation))
        share = min(share, max(tail, 1e-12))
    return float(share * scene.free)


@compiled
def _due(scenes: Array, n: int, rule: _Rule, horizon: float) -> float:
    return _weight(scenes, n, rule) if scenes[n].clock < horizon else 0.0


@compiled
def _tree(scenes: Array, rule: _Rule, horizon: float) -> Array:
    return sum_tree.build(np.array([_due(scenes, n, rule, horizon) for n in range(len(scenes))]))


@compiled
def _draw(
    scenes: Array, cells: Array, live: Array, streams: Array, tree: Array, rule: _Rule
) -> tuple[Array, Array]:
    """A batch of (scene, x, y) and its times. A scene gives one block, then waits for scores."""
    visits = np.empty((3, BATCH + LARGEST_BLOCK), np.int64)
    times = np.empty(BATCH + LARGEST_BLOCK)
    count = 0
    while count < BATCH and sum_tree.total(tree) > 0:
        n = sum_tree.draw(tree, lattice.next_uniform(streams, len(scenes)))
        sum_tree.update(tree, n, 0.0)
        scene, rate = scenes[n], _weight(scenes, n, rule)
        # A block is too small a share of its scene for one of its discs to hide another visit.
        for _ in range(min(max(4, min(scene.size // 512, LARGEST_BLOCK)), scene.free)):
            x, y, scene.live = lattice.take(
                cells, live, scene.first, scene.live, scene.width, streams, n
            )
            scene.free -= 1
            scene.clock -= math.log(1 - lattice.next_uniform(streams, n)) / rate
            visits[0, count], visits[1, count], visits[2, count] = n, x, y
            times[count] = scene.clock
            count += 1
    return visits[:, :count], times[:count]


@compiled
def _redundant(visits: Array, hard: Array, i: int, radius: float) -> bool:
    """Whether a hard sample earlier in the same block would have discarded this position."""
    for j in range(i - 1, -1, -1):
        if visits[0, j] != visits[0, i]:
            break
        apart = (visits[1, j] - visits[1, i]) ** 2 + (visits[2, j] - visits[2, i]) ** 2
        if hard[j] and apart <= radius**2:
            return True
    return False


@compiled
def _settle(
    scenes: Array, cells: Array, tree: Array, rule: _Rule, horizon: float, visits: Array, f: Array
) -> Array:
    """Discard round each visit and put the scenes back on the tree; return which were hard."""
    hard = np.zeros(len(f), np.bool_)
    for i in range(len(f)):
        n, x, y = visits[0, i], visits[1, i], visits[2, i]
        scene = scenes[n]
        hard[i] = f[i] >= rule.margin
        radius = (
            rule.positive_radius if hard[i] else rule.constant + rule.slope * (rule.margin - f[i])
        )
        if radius >= 1:
            scene.free -= lattice.discard(
                cells, scene.first, scene.height, scene.width, x, y, radius
            )
        if hard[i]:
            hard[i] = not _redundant(visits, hard, i, rule.positive_radius)
        scene.seen += 1
        step = f[i] - scene.mean
        scene.mean += step / scene.seen
        scene.squares += step * (f[i] - scene.mean)
        if i + 1 == len(f) or visits[0, i + 1] != n:
            sum_tree.update(tree, n, _due(scenes, n, rule, horizon))
    return hard


class Miner:
    """The state of mining one shard. The strategy's slope must be a number: see `mine`."""

    def __init__(
        self, scorer: Scorer, strategy: Strategy, keys: Sequence[int] | None = None
    ) -> None:
        """`keys` name the scenes among those of all shards; they seed the scenes' streams."""
        adaptive = strategy.radius == "adaptive"
        self.scorer = scorer
        self.rule = _Rule(
            0.0 if adaptive else float(strategy.radius),
            float(strategy.slope) if adaptive else 0.0,
            float(strategy.positive_radius),
            float(strategy.margin),
            get_args(Sampling).index(strategy.sampling),
        )
        self.scenes = np.zeros(len(scorer), SCENE)
        cells, live, first = [np.zeros(0, np.uint64)], [np.zeros(0, np.int32)], 0
        for n in range(len(scorer)):
            free = scorer.lattice(n)
            cells.append(lattice.pack(free))
            live.append(np.argsort(cells[-1] == 0, kind="stable").astype(np.int32))
            size = np.count_nonzero(free)
            self.scenes[n] = *free.shape, first, np.count_nonzero(cells[-1]), size, size, 0, 0, 0, 0
            first += len(cells[-1])
        self.cells, self.live = np.concatenate(cells), np.concatenate(live)
        # One more stream than scenes: the last is the tree's.
        numbers = np.array([*(range(len(scorer)) if keys is None else keys), 2**31], np.uint64)
        self.streams = numbers + np.uint64(strategy.seed % 2**32 << 32)
        self.streams[:] = [lattice.next_random(self.streams, n) for n in range(len(numbers))]
        self.horizon = 0.0
        self.visited = 0
        self._found = [Mined(*np.zeros((3, 0), np.int64), *np.zeros((2, 0)))]

    @property
    def exhausted(self) -> bool:
        return not self.scenes["free"].any()

    @property
    def positions(self) -> int:
        """How many could be visited at the start."""
        return int(self.scenes["size"].sum())

    def advance(self, horizon: float) -> Mined:
        """Run every scene up to that time; return the hard samples before it, earliest first."""
        self.horizon = horizon
        tree = _tree(self.scenes, self.rule, horizon)
        while sum_tree.total(tree) > 0:
            visits, times = _draw(self.scenes, self.cells, self.live, self.streams, tree, self.rule)
            responses = np.asarray(self.scorer.score(*visits), np.float64)
            if responses.shape != times.shape or not np.isfinite(responses).all():
                raise InputError("The scorer must return one finite response for each position.")
            hard = _settle(self.scenes, self.cells, tree, self.rule, horizon, visits, responses)
            self.visited += len(times)
            if hard.any():
                scenes, x, y = visits[:, hard]
                self._found.append(Mined(scenes, x, y, responses[hard], times[hard]))
        found = Mined.join(self._found)
        self._found = [found := found[np.argsort(found.times)]]
        return found[found.times < horizon]

    def run(self, count: int | None = None, visits: float = math.inf) -> Mined:
        """The earliest `count` hard samples, or all. Stops short soon after `visits` visits."""
        if count is None or self.exhausted:
            return self.advance(math.inf)[:count]
        horizon = max(self.horizon, count / sum_tree.total(_tree(self.scenes, self.rule, math.inf)))
        while len(found := self.advance(horizon)) < count and self.visited < visits:
            if self.exhausted:
                return self.advance(math.inf)[:count]
            # Finds speed up as the easy positions go, so go only half of the way that seems left.
            horizon *= min(2, max(1.02, (1 + count / max(len(found), 1)) / 2))
        return found[:count]
