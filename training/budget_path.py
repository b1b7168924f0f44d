"""The default activation path: the cheapest thresholds that keep within a budget of lost objects.

Validation windows go once down a lenient cascade in Torch. Thresholds are then tried on that
record, one at a time, against a falling price on what is lost. The cheapest path met that keeps
within the budget wins.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import product

import numpy as np
from scipy.special import expit

from skysift.evaluation.metrics import FINE_RECALL_POINTS, HIT, Found, judge
from skysift.formats.scenes import TRAINING, VALIDATION
from skysift.geometry import boxes, tiles
from skysift.geometry.suppression import suppress
from skysift.schemas.manifest import Platt, Stage, Voter
from skysift.schemas.values import Array
from skysift.training import costs, votes
from skysift.training.corpus import LABELLED_TWICE, Corpus
from skysift.training.network import Network, Reading
from skysift.training.sweeping import Lattice, read_squares, sweep
from skysift.training.targets import ANY_SIDE, NOTHING, best_fits

VOTE_LIMIT = 2
LOST_OBJECTS = 0.005
LOST_OF_MISSED = 0.08
"""Where the lenient cascade itself is far from an AP50 of 1, this share of the gap may be lost."""
LOST_AP50 = 0.003
LOST_AP50_95 = 0.025
WORTH_KEEPING = 0.1
"""An object counts as lost if the lenient cascade gave it this score and the path drops it."""
DUPLICATES = (0.25, 0.35, 0.45, 0.55)
"""IoUs above which duplicates may go between stages: the first that the labels leave room for."""
LAST_REJECT, LAST_ACCEPT = -5.0, 4.0
NEVER = 12.0
REJECTS = (-NEVER, -7, -6, -5, -4.5, -4, -3.5, -3, -2.5, -2, -1.5, -1, -0.5)
ACCEPTS = (NEVER, 6, 5, 4, 3, 2, 1)
PRICES = (8, 3, 1.5, 0.8, 0.4, 0.2, 0.1)
"""What the whole budget is worth, as the log of a factor of cost. Each is tried in turn."""
SHARE_WEIGHTS = (0.4, 0.5, 0.1)
LEVELS = (0.5, 0.6, 0.7, 0.8, 0.9)


@dataclass
class Record:
    """What one net made of the windows that reached it."""

    parents: Array
    """Rows of the record before; for the first net, of nothing."""
    windows: Lattice
    margins: Array
    boxes: Array
    labels: Array
    certainty: Array


@dataclass(frozen=True)
class Exit:
    """A block's committee of SVMs, all of which share its two thresholds."""

    record: int
    net: int
    block: int
    voters: tuple[Voter, ...]
    scorer: Voter
    reject: float
    accept: float = NEVER

    def voting(self) -> tuple[Voter, ...]:
        limits = {
            "reject_below": self.reject,
            "accept_above": None if self.accept >= NEVER else self.accept,
        }
        return tuple(voter.model_copy(update=limits) for voter in self.voters)


def _ended(path: Sequence[Exit]) -> list[Exit]:
    return [*path[:-1], replace(path[-1], reject=LAST_REJECT, accept=LAST_ACCEPT)]


class Fitter:
    def __init__(self, network: Network, corpus: Corpus) -> None:
        self.network, self.manifest, self.corpus = network, network.manifest, corpus
        self.truth = corpus.validation_truth()
        self.objects = int((~self.truth.ignored).sum())
        self.scenes = corpus.scenes_of(VALIDATION)
        objects = corpus.objects_of(TRAINING)

        def apart(overlap: float) -> int:
            return len(suppress(objects.boxes, np.zeros(len(objects)), overlap, objects.images))

        roomy = (iou for iou in DUPLICATES if apart(iou - 0.05) >= 0.995 * apart(LABELLED_TWICE))
        self.duplicates = next(roomy, DUPLICATES[-1])
        self.records: list[Record] = []
        self.exits: list[Exit] = []
        self.lattice_size = 0
        self._trace()

    def _shown(self, scenes: Array, found: Array) -> tuple[Array, Array]:
        """Which label each box is nearest, and how well it fits."""
        inner = np.column_stack([boxes.centres(found), boxes.longer_sides(found)])
        truth = self.corpus.truth
        return best_fits(scenes, inner, truth.boxes, truth.ignored, self.corpus.starts, ANY_SIDE)[
            :2
        ]

    def _committee(self, net: int, block: int) -> Exit:
        """Platt scaling and vote weights on the newest record, and a lenient threshold."""
        svms, record = self.manifest.svms, self.records[-1]
        numbers = [i for i, svm in enumerate(svms) if (svm.net, svm.block) == (net, block)]
        rows, fits = self._shown(record.windows.scenes, record.boxes[:, block])
        clear = (fits < 0.25) | (fits >= 0.5)
        margins, is_object = record.margins[clear], fits[clear] >= 0.5
        platts = [
            votes.fit_platt(margins[:, i], is_object, Platt(slope=3, shift=0)) for i in numbers
        ]
        scores = [votes.log_odds(p, margins[:, i]) for p, i in zip(platts, numbers, strict=True)]
        voters = [
            Voter(svm=i, platt=platt, reject_below=None, accept_above=None, weight=weight)
            for i, platt, weight in zip(
                numbers, platts, votes.vote_weights(scores, is_object), strict=True
            )
        ]
        scorer = max(voters, key=lambda voter: len(svms[voter.svm].maps))
        score = votes.log_odds(scorer.platt, record.margins[:, scorer.svm])
        best = np.full(len(self.corpus.truth), -np.inf)
        shown = (rows != NOTHING) & (fits >= 0.35)
        np.maximum.at(best, rows[shown], score[shown])
        floor = min(np.quantile(best[best > -np.inf], 0.002) if shown.any() else 0, -2) - 2
        if net == 0:  # more than this no cascade could afford to pass on
            most = min(len(score), int(0.08 * self.lattice_size) + 12 * self.objects)
            floor = max(floor, np.sort(score)[-most])
        ranked = sorted(voters, key=lambda voter: (bool(svms[voter.svm].inputs), -voter.weight))
        return Exit(len(self.records) - 1, net, block, tuple(ranked), scorer, float(floor))

    def _record(self, parents: Array, windows: Lattice, views: Array, reading: Reading) -> Record:
        found = np.stack([boxes.placed(box, views) for box in reading.boxes.swapaxes(0, 1)], axis=1)
        return Record(parents, windows, reading.margins, found, reading.labels, reading.certainty)

    def _trace(self) -> None:
        network, corpus = self.network, self.corpus
        blocks = list(sweep(network, corpus, self.scenes, VALIDATION))
        windows, reading = (
            Lattice.join([b[0] for b in blocks]),
            Reading.join([b[1] for b in blocks]),
        )
        self.lattice_size = len(windows)
        likeliest = np.argsort(-reading.logits[:, 0], kind="stable")
        likeliest = likeliest[: int(0.15 * len(windows)) + 20 * self.objects]
        windows, reading = windows[likeliest], reading[likeliest]
        self.records.append(self._record(likeliest, windows, windows.squares, reading))
        self.exits.append(self._committee(0, 0))
        # The last net looks twice, the second time at the box that it gave itself.
        for net in [*range(1, len(self.manifest.nets)), len(self.manifest.nets) - 1]:
            self._follow(net)
            self.exits.append(self._committee(net, len(self.manifest.nets[net].blocks) - 1))

    def _follow(self, net: int) -> None:
        """Record what a net makes of the boxes that the last exit lets through."""
        before, last = self.records[-1], self.exits[-1]
        rows = np.flatnonzero(self._log_odds(last, before, slice(None)) >= last.reject - 0.5)
        windows, found = before.windows[rows], before.boxes[rows, last.block]
        cells = tiles.cells(self.manifest.scan, windows.scenes, windows.squares)
        kept = suppress(found, self._scores(last, before, rows), self.duplicates, cells)
        windows = windows[kept]
        views = boxes.recut(found[kept], self.manifest.nets[net].context, windows.squares)
        reading = read_squares(self.network, net, self.corpus, windows.scenes, views)
        self.records.append(self._record(rows[kept], windows, views, reading))

    def _log_odds(self, exit: Exit, record: Record, rows: Array | slice) -> Array:
        return votes.log_odds(exit.scorer.platt, record.margins[rows, exit.scorer.svm])

    def _scores(self, exit: Exit, record: Record, rows: Array | slice) -> Array:
        return np.asarray(
            expit(self._log_odds(exit, record, rows)) * record.certainty[rows, exit.block]
        )

    def _window_cost(self, exit: Exit) -> float:
        net = self.manifest.nets[exit.net]
        layers = [layer for block in net.blocks[: exit.block + 1] for layer in block.trunk]
        start = costs.Shape(len(self.manifest.imagery.bands), net.size)
        work = sum(costs.multiply_adds(start, [*layers, *net.blocks[exit.block].side]))
        return work + costs.cutting_cost(net.size)

    def simulate(self, path: Sequence[Exit]) -> tuple[float, Array, Array]:
        """The path's cost, the score at which it finds each label, and its AP at each level."""
        cost = float(costs.CALL_COST * len(path) * len(self.scenes))
        rows = self.records[1].parents  # the first net's other windows are duplicates or hopeless
        totals = np.zeros(len(rows))
        parts = []
        for turn, exit in enumerate(path):
            record = self.records[exit.record]
            if turn:
                carried = np.full(len(self.records[exit.record - 1].margins), np.nan)
                carried[rows] = totals
                rows = np.flatnonzero(~np.isnan(carried[record.parents]))
                totals = carried[record.parents[rows]]
                cost += len(rows) * self._window_cost(exit)
            exits, totals = votes.cross(exit.voting(), record.margins[rows], totals, VOTE_LIMIT)
            done = rows[exits >= 0 if exit is path[-1] else exits > 0]
            parts.append(
                Found(
                    record.boxes[done, exit.block],
                    record.windows.scenes[done],
                    record.labels[done, exit.block],
                    self._scores(exit, record, done),
                    np.ones(len(done), bool),
                )
            )
            rows, totals = rows[exits == 0], totals[exits == 0]
        found = Found.join(parts)
        found = found[suppress(found.boxes, found.scores, self.manifest.overlap, found.images)]
        found.counted = self.corpus.zone(found.images, boxes.centres(found.boxes)) == VALIDATION
        distance = self.manifest.matching_distance
        levels = (0.5, 0.75) if distance else LEVELS
        judged = judge(found, self.truth, len(self.manifest.classes), levels, distance)
        scores = np.zeros(len(self.truth))
        hits = judged.verdicts[0] == HIT
        scores[judged.matches[hits]] = judged.scores[hits]
        return cost, scores, judged.mean_average_precision(FINE_RECALL_POINTS)

    def tighten(self, lenient: list[Exit]) -> tuple[float, list[Exit]]:
        """The cost of the cheapest path within the budget, and that path."""
        _, scores, reference = self.simulate(_ended(self.exits))
        worth = scores >= WORTH_KEEPING
        may_lose = max(self.objects, 1) * max(LOST_OBJECTS, LOST_OF_MISSED * (1 - reference[0]))

        @cache
        def spent(path: tuple[Exit, ...]) -> tuple[float, float]:
            """Its cost, and the share of the budget that it uses."""
            cost, scores, ap = self.simulate(path)
            shares = (
                (worth & (scores == 0)).sum() / may_lose,
                (reference[0] - ap[0]) / LOST_AP50,
                (reference.mean() - ap.mean()) / LOST_AP50_95,
            )
            tried[path] = cost, max(shares)
            return cost, float(np.maximum(shares, 0) @ SHARE_WEIGHTS)

        def variants(path: tuple[Exit, ...], turn: int, side: str) -> list[tuple[Exit, ...]]:
            exit, floor = path[turn], lenient[turn].reject
            exits = [replace(exit, reject=max(value, floor)) for value in REJECTS]
            if side == "accept":  # the dense net's boxes are too rough to be results
                exits = [replace(exit, accept=a) for a in ACCEPTS if turn]
            return [path, *((*path[:turn], moved, *path[turn + 1 :]) for moved in exits)]

        tried: dict[tuple[Exit, ...], tuple[float, float]] = {}
        path = tuple(lenient)
        for price in PRICES:
            for _, turn, side in product(
                range(2), range(len(path) - 1)[::-1], ("reject", "accept")
            ):
                trials = variants(path, turn, side)
                path = trials[np.argmin([math.log(c) + price * u for c, u in map(spent, trials)])]
            if tried[path][1] > 2:
                break
        if not (within := [path for path, (_, used) in tried.items() if used <= 1]):
            return math.inf, lenient
        path = min(within, key=lambda path: tried[path][0])
        # The search stops just short of the objects that it happened to see; others lie beyond.
        slack = min(1.5, 5 / math.sqrt(max(self.objects / self.corpus.views, 1)))
        eased = [
            replace(
                exit, reject=max(exit.reject - slack, start.reject), accept=exit.accept + slack / 2
            )
            for exit, start in zip(path[:-1], lenient, strict=False)
        ]
        return self.simulate([*eased, path[-1]])[0], [*eased, path[-1]]


def fit_budget_path(network: Network, corpus: Corpus) -> None:
    """Give the network its stages."""
    fitter = Fitter(network, corpus)
    # The second look must earn its keep. If no path is within the budget, the longer stands.
    paths = _ended(fitter.exits), _ended(fitter.exits[:-1])
    _, path = min(map(fitter.tighten, paths), key=lambda result: result[0])
    stages = [
        Stage(
            file=f"stage{turn + 1}.onnx",
            net=exit.net,
            block=exit.block,
            reads="box" if turn else "dense",
            voters=exit.voting(),
            scorer=exit.scorer.svm,
            score=exit.scorer.platt,
            duplicates=None if exit is path[-1] else fitter.duplicates,
        )
        for turn, exit in enumerate(path)
    ]
    network.revise(stages=tuple(stages), vote_limit=VOTE_LIMIT)
