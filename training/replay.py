"""Validation windows down a lenient cascade, recorded once, so that any path can be replayed."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache

import numpy as np
from scipy.special import expit

from skysift.evaluation.metrics import FINE_RECALL_POINTS, HIT, Found, judge
from skysift.formats.scenes import VALIDATION
from skysift.geometry import boxes, tiles
from skysift.geometry.suppression import suppress
from skysift.schemas.manifest import Platt, Voter
from skysift.schemas.values import Array, Rows
from skysift.training import costs, votes
from skysift.training.corpus import Corpus
from skysift.training.network import Network, Reading
from skysift.training.sweeping import Lattice, read_squares, sweep
from skysift.training.targets import ANY_SIDE, NOTHING, best_fits

VOTE_LIMIT = 2
NEVER = 12.0
LENIENT_DUPLICATES = 0.7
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
    """A stage's committee of SVMs, all of which share its two thresholds."""

    record: int
    net: int
    voters: tuple[Voter, ...] = field(compare=False)
    scorer: Voter = field(compare=False)
    reject: float
    accept: float = NEVER
    duplicates: float = LENIENT_DUPLICATES

    def voting(self) -> tuple[Voter, ...]:
        limits = {
            "reject_below": self.reject,
            "accept_above": None if self.accept >= NEVER else self.accept,
        }
        return tuple(voter.model_copy(update=limits) for voter in self.voters)


@dataclass
class Going(Rows):
    """Windows that a path has not rejected."""

    boxes: Array
    scenes: Array
    cells: Array
    labels: Array
    scores: Array
    rows: Array
    """In the last stage's record."""
    totals: Array
    accepted: Array


class Replay:
    def __init__(self, network: Network, corpus: Corpus) -> None:
        self.network, self.manifest, self.corpus = network, network.manifest, corpus
        self.truth = corpus.validation_truth()
        self.objects = int((~self.truth.ignored).sum())
        self.scenes = corpus.scenes_of(VALIDATION)
        self.records: list[Record] = []
        self.exits: list[Exit] = []
        """The lenient cascade."""
        self.lattice_size = 0
        self._after = lru_cache(64)(self._run)
        self._trace()

    def _shown(self, scenes: Array, found: Array) -> tuple[Array, Array]:
        """Which label each box is nearest, and how well it fits."""
        inner = np.column_stack([boxes.centres(found), boxes.longer_sides(found)])
        truth = self.corpus.truth
        return best_fits(scenes, inner, truth.boxes, truth.ignored, self.corpus.starts, ANY_SIDE)[
            :2
        ]

    def _committee(self, net: int) -> Exit:
        """Platt scaling and vote weights on the newest record, and a lenient threshold."""
        svms, record = self.manifest.svms, self.records[-1]
        block = len(self.manifest.nets[net].blocks) - 1
        numbers = [i for i, svm in enumerate(svms) if (svm.net, svm.block) == (net, block)]
        rows, fits = self._shown(record.windows.scenes, record.boxes)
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
        return Exit(len(self.records) - 1, net, tuple(ranked), scorer, float(floor))

    def _record(self, parents: Array, windows: Lattice, views: Array, reading: Reading) -> None:
        found = boxes.placed(reading.boxes[:, -1], views)
        labels, certainty = reading.labels[:, -1], reading.certainty[:, -1]
        self.records.append(Record(parents, windows, reading.margins, found, labels, certainty))

    def _trace(self) -> None:
        blocks = list(sweep(self.network, self.corpus, self.scenes, VALIDATION))
        windows, reading = (
            Lattice.join([b[0] for b in blocks]),
            Reading.join([b[1] for b in blocks]),
        )
        self.lattice_size = len(windows)
        likeliest = np.argsort(-reading.logits[:, 0], kind="stable")
        likeliest = likeliest[: int(0.15 * len(windows)) + 20 * self.objects]
        self._record(likeliest, windows[likeliest], windows.squares[likeliest], reading[likeliest])
        self.exits.append(self._committee(0))
        # The last net looks twice, the second time at the box that it gave itself.
        for net in [*range(1, len(self.manifest.nets)), len(self.manifest.nets) - 1]:
            self._follow(net)
            self.exits.append(self._committee(net))

    def _follow(self, net: int) -> None:
        """Record what a net makes of the boxes that the last exit lets through.

        Only the first stage's duplicates go: later, a path may lack the box that would stand.
        """
        before, last = self.records[-1], self.exits[-1]
        rows = np.flatnonzero(self._log_odds(last, slice(None)) >= last.reject - 0.5)
        if len(self.records) == 1:
            going = self._going(last, rows, np.zeros(len(rows)), np.zeros(len(rows), bool))
            rows = rows[suppress(going.boxes, going.scores, LENIENT_DUPLICATES, going.cells)]
        windows = before.windows[rows]
        views = boxes.recut(before.boxes[rows], self.manifest.nets[net].context, windows.squares)
        reading = read_squares(self.network, net, self.corpus, windows.scenes, views)
        self._record(rows, windows, views, reading)

    def _log_odds(self, exit: Exit, rows: Array | slice) -> Array:
        margins = self.records[exit.record].margins
        return votes.log_odds(exit.scorer.platt, margins[rows, exit.scorer.svm])

    def _going(self, exit: Exit, rows: Array, totals: Array, accepted: Array) -> Going:
        record = self.records[exit.record]
        windows = record.windows[rows]
        cells = tiles.cells(self.manifest.scan, windows.scenes, windows.squares)
        scores = expit(self._log_odds(exit, rows)) * record.certainty[rows]
        found, labels = record.boxes[rows], record.labels[rows]
        return Going(found, windows.scenes, cells, labels, scores, rows, totals, accepted)

    def _window_cost(self, exit: Exit) -> float:
        net = self.manifest.nets[exit.net]
        layers = [layer for block in net.blocks for layer in block.trunk]
        start = costs.Shape(len(self.manifest.imagery.bands), net.size)
        return sum(costs.multiply_adds(start, layers)) + costs.cutting_cost(net.size)

    def _run(self, path: tuple[Exit, ...], drop_duplicates: bool) -> tuple[float, Going]:
        """The cost of these first stages of a path, and what they leave."""
        exit, earlier = path[-1], []
        record, cost = self.records[exit.record], float(costs.CALL_COST * len(self.scenes))
        if len(path) == 1:
            rows = self.records[1].parents  # the first net's others are duplicates or hopeless
            totals = np.zeros(len(rows))
        else:
            so_far, before = self._after(path[:-1], True)
            earlier, before = [before[before.accepted]], before[~before.accepted]
            carried = np.full(len(self.records[exit.record - 1].margins), np.nan)
            carried[before.rows] = before.totals
            rows = np.flatnonzero(~np.isnan(carried[record.parents]))
            totals = carried[record.parents[rows]]
            cost += so_far + len(before) * self._window_cost(exit)
        exits, totals = votes.cross(exit.voting(), record.margins[rows], totals, VOTE_LIMIT)
        kept = exits >= 0
        going = Going.join([*earlier, self._going(exit, rows[kept], totals[kept], exits[kept] > 0)])
        if drop_duplicates:
            going = going[suppress(going.boxes, going.scores, exit.duplicates, going.cells)]
        return cost, going

    def run(self, path: Sequence[Exit]) -> tuple[float, Array, Array]:
        """The path's cost, the score at which it finds each label, and its AP at each level."""
        cost, going = self._run(tuple(path), False)
        going = going[suppress(going.boxes, going.scores, self.manifest.overlap, going.scenes)]
        counted = self.corpus.zone(going.scenes, boxes.centres(going.boxes)) == VALIDATION
        found = Found(going.boxes, going.scenes, going.labels, going.scores, counted)
        distance = self.manifest.matching_distance
        levels = (0.5, 0.75) if distance else LEVELS
        judged = judge(found, self.truth, len(self.manifest.classes), levels, distance)
        scores = np.zeros(len(self.truth))
        hits = judged.verdicts[0] == HIT
        scores[judged.matches[hits]] = judged.scores[hits]
        return cost, scores, judged.mean_average_precision(FINE_RECALL_POINTS)
