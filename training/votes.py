"""Platt scaling (equation 5), thresholds (equation 6) and the vote (equation 7)."""

from collections.abc import Sequence

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, log_expit

from skysift.schemas.manifest import Platt, Voter
from skysift.schemas.values import Array


def fit_platt(margins: Array, is_object: Array, prior: Platt | None = None) -> Platt:
    """Platt's fit, with his softened targets. A `prior` steadies it where samples are few."""
    objects = int(is_object.sum())
    targets = np.where(is_object, (objects + 1) / (objects + 2), 1 / (len(margins) - objects + 2))
    start = np.array([prior.slope, prior.shift] if prior else [1.0, 0.0])
    stiffness = 1.0 if prior else 1e-3
    margins = margins.astype(np.float64)

    def loss(line: Array) -> tuple[float, Array]:
        log_odds = line[0] * margins + line[1]
        errors = expit(log_odds) - targets
        value = -(log_expit(log_odds) - (1 - targets) * log_odds).sum()
        gradient = np.array([(errors * margins).sum(), errors.sum()])
        away = line - start
        return value + stiffness * away @ away / 2, gradient + stiffness * away

    slope, shift = minimize(
        loss, start, jac=True, method="L-BFGS-B", bounds=[(0.05, 50), (None, None)]
    ).x
    return Platt(slope=slope, shift=shift)


def log_odds(platt: Platt, margins: Array) -> Array:
    return np.asarray(platt.slope * margins + platt.shift)


def precise_threshold(scores: Array, wanted: Array, precision: float) -> tuple[float | None, float]:
    """Equation 6: the lowest threshold above which that share is wanted, and its recall."""
    order = np.argsort(-scores, kind="stable")
    ranked, hits = scores[order], np.cumsum(wanted[order])
    following = np.append(ranked[1:], ranked[-1] - 1)
    good = np.flatnonzero((hits >= precision * np.arange(1, len(hits) + 1)) & (following < ranked))
    if not len(good):
        return None, 0.0
    return float(ranked[good[-1]] + following[good[-1]]) / 2, float(hits[good[-1]] / hits[-1])


def vote_weights(scores: Sequence[Array], is_object: Array) -> list[float]:
    """Each SVM weighs the log-odds of its being right; the mean is 1, in exact eighths."""
    errors = np.array([np.abs(expit(values) - is_object).sum() for values in scores])
    rates = np.clip((errors + 1) / (len(is_object) + 2), 0, 0.45)
    weights = np.log((1 - rates) / rates)
    return [float(weight) for weight in np.maximum(np.round(weights / weights.mean() * 8), 1) / 8]


def cross(
    voters: Sequence[Voter], margins: Array, votes: Array, limit: float
) -> tuple[Array, Array]:
    """Equation 7 for many windows: their exits, as the graphs give them, and their new totals.

    Where an SVM's thresholds cross and a window lies between them, its two votes cancel.
    """
    exits = np.zeros(len(votes), np.int64)
    votes = votes.copy()
    for turn, voter in enumerate(voters, 1):
        scores, going = log_odds(voter.platt, margins[:, voter.svm]), exits == 0
        if voter.accept_above is not None:
            votes += voter.weight * (going & (scores > voter.accept_above))
        if voter.reject_below is not None:
            votes -= voter.weight * (going & (scores < voter.reject_below))
        exits += turn * going * ((votes > limit).astype(np.int64) - (votes < -limit))
    return exits, votes
