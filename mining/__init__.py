"""Sparse mining of hard samples (Canévet and Fleuret), for any classifier behind a `Scorer`."""

from skysift.mining.miner import Mined, Miner, Strategy
from skysift.mining.scorers import Scorer, TableScorer, WindowScorer
from skysift.mining.slope import mine

__all__ = ["Mined", "Miner", "Scorer", "Strategy", "TableScorer", "WindowScorer", "mine"]
