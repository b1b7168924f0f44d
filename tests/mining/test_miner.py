import math
from dataclasses import replace

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter
from scipy.spatial.distance import pdist
from scipy.stats import chisquare

from skysift.mining import Mined, Miner, Strategy, TableScorer, WindowScorer, mine, sum_tree
from skysift.mining.diversity import distinct
from skysift.mining.slope import paper_slope

SAMPLINGS = ["uniform", "size", "unexplored", "erf"]


def landscapes(count=16, seed=0):
    rng = np.random.default_rng(seed)
    tables = [gaussian_filter(rng.normal(size=rng.integers(60, 140, 2)), 4) for _ in range(count)]
    tables = [table / 0.07 - 2.2 for table in tables]
    for table in tables:
        table[5:20, 10:33] = np.nan
    return tables


class Recording(TableScorer):
    def __init__(self, tables):
        super().__init__(tables)
        self.batches = []

    def score(self, scenes, x, y):
        self.batches.append(np.array([scenes, x, y]))
        return super().score(scenes, x, y)


def places(found):
    return set(zip(found.scenes.tolist(), found.x.tolist(), found.y.tolist(), strict=True))


def test_the_tree_draws_in_proportion_to_changing_weights():
    rng, weights = np.random.default_rng(0), np.array([4, 3, 1, 5, 0, 2, 7.0])
    tree = sum_tree.build(weights)
    for item, weight in ((6, 0), (4, 9), (0, 0.5)):
        sum_tree.update(tree, item, weight)
        weights[item] = weight
        counts = np.bincount([sum_tree.draw(tree, u) for u in rng.random(20_000)], minlength=7)
        assert not counts[weights == 0].any()
        assert (
            chisquare(counts[weights > 0], 20_000 * weights[weights > 0] / weights.sum()).pvalue
            > 0.001
        )


@pytest.mark.parametrize("sampling", ["uniform", "size", "unexplored"])
def test_the_earliest_visits_fall_on_scenes_by_their_weights(sampling):
    sides = np.array([100, 150, 200, 300, 120])
    scorer = TableScorer([np.ones((side, side)) for side in sides])
    found = Miner(scorer, Strategy(radius=0, positive_radius=0, sampling=sampling)).run(5000)
    weights = np.ones(5) if sampling == "uniform" else sides**2
    assert chisquare(np.bincount(found.scenes), 5000 * weights / weights.sum()).pvalue > 0.001
    assert len(set(found.scenes[:100])) == 5, "scenes are interleaved"


def test_positions_are_drawn_uniformly():
    table = np.ones((13, 11))
    table[:, :7] = np.nan
    found = Miner(TableScorer([table] * 4000), Strategy(radius=0, positive_radius=0)).run()
    first = found[np.unique(found.scenes, return_index=True)[1]]
    assert chisquare(np.bincount(first.y * 4 + first.x - 7)).pvalue > 0.001


def test_erf_sampling_turns_to_the_promising_scene():
    rng = np.random.default_rng(0)
    scorer = Recording([rng.normal(-1, 1, (200, 200)), rng.normal(-4, 1, (200, 200))])
    Miner(scorer, Strategy(radius=0, positive_radius=0, sampling="erf")).run(500)
    visits = np.bincount(np.hstack(scorer.batches)[0])
    assert visits[0] > 10 * visits[1]


@pytest.mark.parametrize("sampling", SAMPLINGS)
def test_radius_zero_finds_exactly_the_brute_force_set(sampling):
    tables = landscapes()
    miner = Miner(TableScorer(tables), Strategy(radius=0, positive_radius=0, sampling=sampling))
    wanted = {(n, x, y) for n, t in enumerate(tables) for y, x in np.argwhere(t >= 0).tolist()}
    found = miner.run()
    assert places(found) == wanted and len(found) == len(wanted) > 100
    assert miner.visited == sum((~np.isnan(table)).sum() for table in tables)


@pytest.mark.parametrize("radius", ["adaptive", 3.5])
def test_no_position_is_visited_twice_or_once_discarded_and_none_is_left(radius):
    tables = landscapes(6)
    scorer, strategy = (
        Recording(tables),
        Strategy(radius=radius, slope=2.5, positive_radius=2, margin=-0.2),
    )
    Miner(scorer, strategy).run()
    marked = [np.isnan(table) for table in tables]
    for batch in scorer.batches:
        for scene, x, y in batch.T:
            assert not marked[scene][y, x]
            marked[scene][y, x] = True
        for scene, x, y in batch.T:
            f = tables[scene][y, x]
            reach = 2 if f >= -0.2 else 2.5 * (-0.2 - f) if radius == "adaptive" else radius
            rows, columns = np.indices(tables[scene].shape)
            marked[scene] |= (rows - y) ** 2 + (columns - x) ** 2 <= reach**2
    assert all(mask.all() for mask in marked)


@pytest.mark.parametrize("sampling", SAMPLINGS)
def test_eight_shards_find_what_one_does(sampling):
    tables, strategy = landscapes(), Strategy(slope=2, sampling=sampling, seed=5)
    one = Miner(TableScorer(tables), strategy).run(60)
    parts = []
    for start in range(0, 16, 2):
        found = Miner(TableScorer(tables[start : start + 2]), strategy, [start, start + 1]).advance(
            math.inf
        )
        parts.append(replace(found, scenes=found.scenes + start))
    eight = Mined.join(parts)
    assert len(one) == 60 and places(eight[np.argsort(eight.times)[:60]]) == places(one)
    assert places(Miner(TableScorer(tables), replace(strategy, seed=6)).run(60)) != places(one)


def test_hard_samples_are_further_apart_than_the_positive_radius():
    found = Miner(TableScorer([np.ones((150, 150))]), Strategy(radius=0, positive_radius=3)).run()
    assert pdist(np.column_stack([found.x, found.y])).min() > 3


def test_the_learnt_slope_saves_visits_and_keeps_its_share():
    scorer = TableScorer(landscapes(120))
    everything, all_visits = mine(scorer, None, Strategy(radius=0, positive_radius=0))
    found, visits = mine(scorer, None, Strategy(positive_radius=0, share=0.95))
    assert len(found) > 0.9 * len(everything) and visits < all_visits / 5


def test_the_papers_slope_is_the_mean_of_the_ten_lowest_ratios():
    cone = -np.hypot(*(np.indices((30, 30)) - 15)) / 4
    assert paper_slope([cone], 0) == pytest.approx(4)


def test_a_scikit_learn_model_can_be_mined():
    from sklearn.linear_model import LogisticRegression

    rng = np.random.default_rng(0)
    windows = rng.random((200, 36)) + np.repeat([0, 0.6], 100)[:, None]
    classifier = LogisticRegression().fit(windows, np.arange(200) >= 100)
    images = [rng.random((60, 80)), rng.random((4, 4))]
    images[0][20:30, 40:50] += 0.6
    scorer = WindowScorer(
        images, (6, 6), lambda w: classifier.decision_function(w.reshape(len(w), -1))
    )
    found, _ = mine(scorer, 5)
    assert len(found) == 5 and (np.abs(found.x - 42) < 8).all() and (np.abs(found.y - 22) < 8).all()


def test_diversity_keeps_the_first_of_each_look():
    looks = np.random.default_rng(0).normal(size=(30, 64))
    features = np.tile(looks, (80, 1)) * np.linspace(1, 2, 2400)[:, None]
    assert distinct(features).tolist() == list(range(30))
    assert distinct(features, 7).tolist() == list(range(7))
