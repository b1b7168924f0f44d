"""The default activation path: the cheapest settings that keep within a budget of lost objects.

Each stage's thresholds, and the overlap at which it drops duplicates, are tried one at a time on a
replay of the validation scenes, against a falling price on what is lost. The cheapest path met that
keeps within the budget wins.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import product

import numpy as np

from skysift.schemas.manifest import Stage
from skysift.training.corpus import Corpus
from skysift.training.network import Network
from skysift.training.replay import LENIENT_DUPLICATES, NEVER, VOTE_LIMIT, Exit, Replay

LOST_OBJECTS = 0.005
LOST_AP50 = (0.003, 0.005)
LOST_AP50_95 = 0.025
LOST_OF_GAP = 0.06
"""Where the lenient cascade itself is far from an AP50 of 1, this share of the gap may be lost."""
WORTH_KEEPING = 0.1
"""An object counts as lost if the lenient cascade gave it this score and the path drops it."""
LAST_REJECT, LAST_ACCEPT = -7.0, 4.0
SETTINGS = {
    "duplicates": (LENIENT_DUPLICATES, 0.6, 0.5, 0.4, 0.3),
    "reject": (-NEVER, -7, -6, -5, -4.5, -4, -3.5, -3, -2.5, -2, -1.5, -1),
    "accept": (NEVER, 6, 5, 4, 3, 2, 1),
}
PRICES = (8, 3, 1.5, 0.8, 0.4, 0.2, 0.1)
"""What the whole budget is worth, as the log of a factor of cost. Each is tried in turn."""
ENOUGH_TO_DROP_A_STAGE = 200
"""Validation objects."""
SHARE_WEIGHTS = (0.4, 0.5, 0.1)

Path = tuple[Exit, ...]


def _ended(path: Sequence[Exit]) -> Path:
    return *path[:-1], replace(path[-1], reject=LAST_REJECT, accept=LAST_ACCEPT)


class Search:
    def __init__(self, replay: Replay) -> None:
        self.replay, self.seen = replay, max(replay.objects / replay.corpus.views, 1)
        _, scores, self.reference = replay.run(_ended(replay.exits))
        self.worth, gap = scores >= WORTH_KEEPING, LOST_OF_GAP * (1 - self.reference[0])
        self.budget = np.array(
            [
                max(replay.objects, 1) * max(LOST_OBJECTS, gap),
                np.clip(gap, *LOST_AP50),
                LOST_AP50_95,
            ]
        )
        self.tried: dict[Path, tuple[float, float, float]] = {}
        """Each path's cost, and the greatest and the mean share of the budget that it uses."""

    def _priced(self, path: Path, price: float) -> float:
        if path not in self.tried:
            cost, scores, ap = self.replay.run(path)
            less = self.reference - ap
            shares = (
                np.array([(self.worth & (scores == 0)).sum(), less[0], less.mean()]) / self.budget
            )
            self.tried[path] = cost, shares.max(), float(np.maximum(shares, 0) @ SHARE_WEIGHTS)
        cost, _, used = self.tried[path]
        return math.log(cost) + price * used

    def _variants(self, path: Path, turn: int, setting: str) -> list[Path]:
        """The dense net accepts nothing: its boxes are too rough to be results."""
        values: Sequence[float] = () if (turn, setting) == (0, "accept") else SETTINGS[setting]
        if setting == "reject":
            values = [max(value, self.replay.exits[turn].reject) for value in values]
        moved = (replace(path[turn], **{setting: value}) for value in values)  # type: ignore[arg-type]
        return [path, *((*path[:turn], exit, *path[turn + 1 :]) for exit in moved)]

    def tighten(self, path: Path, prices: Sequence[float]) -> None:
        for price in prices:
            for _, turn, setting in product(range(2), range(len(path) - 1), SETTINGS):
                trials = self._variants(path, turn, setting)
                path = trials[np.argmin([self._priced(trial, price) for trial in trials])]
            if self.tried[path][1] > 2:
                break

    def best(self) -> Path:
        path = min(
            (path for path, (_, used, _) in self.tried.items() if used <= 1),
            key=lambda path: self.tried[path][0],
        )
        # The search stops just short of the objects that it happened to see; others lie beyond.
        slack = min(1.5, 6 / math.sqrt(self.seen))
        eased = (
            replace(
                exit, reject=max(exit.reject - slack, start.reject), accept=exit.accept + slack / 2
            )
            for exit, start in zip(path[:-1], self.replay.exits, strict=False)
        )
        return *eased, path[-1]


def fit_budget_path(network: Network, corpus: Corpus, rough: bool = False) -> None:
    """Give the network its stages. A `rough` search is enough for a model to mine with."""
    search = Search(replay := Replay(network, corpus))
    search.tighten(_ended(replay.exits), PRICES[1:2] if rough else PRICES)
    if not rough and search.seen >= ENOUGH_TO_DROP_A_STAGE:  # the second look must earn its keep
        search.tighten(_ended(replay.exits[:-1]), PRICES)
    path = search.best()
    stages = [
        Stage(
            file=f"stage{turn + 1}.onnx",
            net=exit.net,
            block=len(network.manifest.nets[exit.net].blocks) - 1,
            reads="box" if turn else "dense",
            voters=exit.voting(),
            scorer=exit.scorer.svm,
            score=exit.scorer.platt,
            duplicates=None if exit is path[-1] else exit.duplicates,
        )
        for turn, exit in enumerate(path)
    ]
    network.revise(stages=tuple(stages), vote_limit=VOTE_LIMIT)
