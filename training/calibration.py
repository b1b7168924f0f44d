"""The last settings, chosen by running the exported graphs on the validation scenes."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
from scipy.special import logit

from skysift.evaluation.metrics import FINE_RECALL_POINTS, HIT, IGNORED, Found, Judged, judge
from skysift.formats.scenes import VALIDATION
from skysift.geometry.boxes import centres
from skysift.geometry.suppression import suppress
from skysift.runtime.detector import Detector, Settings, cores
from skysift.runtime.runner import WINDOWS, Windows
from skysift.schemas.manifest import Objective, Outcome, Platt, Stage
from skysift.schemas.values import Array
from skysift.training.corpus import Corpus
from skysift.training.votes import fit_platt

OVERLAPS = (0.4, 0.3, 0.2, 0.1, 0.5)


@dataclass
class Trial:
    """The validation scenes through one model at one vote limit."""

    detector: Detector
    corpus: Corpus
    windows: Windows
    counts: Array

    @classmethod
    def run(cls, detector: Detector, corpus: Corpus, vote_limit: float | None = None) -> "Trial":
        def scan(scene: int) -> tuple[Windows, Array]:
            run = detector.start([corpus.tile(scene)], Settings(vote_limit=vote_limit))
            windows = run.finish()
            windows.tiles = np.full(len(windows), scene)
            return windows, run.counts

        with ThreadPoolExecutor(cores()) as pool:
            parts, counts = zip(*pool.map(scan, corpus.scenes_of(VALIDATION)), strict=True)
        return cls(detector, corpus, Windows.join(parts), np.sum(counts, axis=0))

    def judged(self, overlap: float) -> tuple[Judged, Windows]:
        """The verdicts, and the windows that they are on, in the same order."""
        manifest, corpus = self.detector.manifest, self.corpus
        kept = self.windows[
            suppress(self.windows.boxes, self.windows.scores, overlap, self.windows.tiles)
        ]
        counted = corpus.zone(kept.tiles, centres(kept.boxes)) == VALIDATION
        found = Found(kept.boxes, kept.tiles, kept.labels, kept.scores, counted)
        truth, distance = corpus.validation_truth(), manifest.matching_distance
        judged = judge(found, truth, len(manifest.classes), distance=distance)
        return judged, kept[judged.order]

    def best_overlap(self) -> float:
        """The earliest of OVERLAPS that no later one clearly beats."""
        best, most = OVERLAPS[0], -1.0
        for overlap in OVERLAPS:
            judged = self.judged(overlap)[0]
            merit = (
                judged.mean_average_precision(FINE_RECALL_POINTS)[0]
                + judged.counts(judged.best_threshold())["f1"]
            )
            if merit > most + 0.002:
                best, most = overlap, merit
        return best

    def calibrated_stages(self, overlap: float) -> tuple[Stage, ...]:
        """Stages whose scores are the share of such detections that are right.

        One correction serves all of them, so that it changes no ranking.
        """
        judged, windows = self.judged(overlap)
        counted = judged.verdicts[0] != IGNORED
        log_odds = logit(np.clip(windows.scores[counted].astype(np.float64), 1e-7, 1 - 1e-7))
        fix = fit_platt(log_odds, judged.verdicts[0, counted] == HIT, Platt(slope=1, shift=0))
        return tuple(
            stage.model_copy(
                update={
                    "score": Platt(
                        slope=fix.slope * stage.score.slope,
                        shift=fix.slope * stage.score.shift + fix.shift,
                    )
                }
            )
            for stage in self.detector.manifest.stages
        )

    def outcome(self, vote_limit: float) -> Outcome:
        manifest = self.detector.manifest
        judged = self.judged(manifest.overlap)[0]
        counts = judged.counts(threshold := judged.best_threshold())
        work = np.array([stage.multiply_adds for stage in manifest.stages])
        return Outcome(
            vote_limit=vote_limit,
            threshold=round(threshold, 4),
            precision=counts["precision"],
            recall=counts["recall"],
            f1=counts["f1"],
            ap50=judged.mean_average_precision(FINE_RECALL_POINTS)[0],
            cost=self.counts[:, WINDOWS] @ work / (self.counts[0, WINDOWS] * work.sum()),
        )


def choose_limit(outcomes: Sequence[Outcome], objective: Objective, fitted: float) -> Outcome:
    """Section 4.3. Among limits that do equally well, the cheapest."""
    if objective == "cost":
        # The fitted path has spent the budget, and a lower limit would spend its margin too.
        floor = next(o.ap50 for o in outcomes if o.vote_limit == fitted)
        good = [o for o in outcomes if o.ap50 >= floor]
        return min(good, key=lambda o: o.cost * (1 if o.vote_limit == fitted else 2))
    best = max(getattr(outcome, objective) for outcome in outcomes)
    return min((o for o in outcomes if getattr(o, objective) >= best - 0.005), key=lambda o: o.cost)
