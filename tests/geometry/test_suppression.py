import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from skysift.geometry.suppression import suppress
from tests.helpers import iou_matrix


def random_boxes(rng, count):
    corner = rng.uniform(-50, 150, (count, 2))
    return np.hstack(
        [corner, corner + np.exp(rng.uniform(1, 5, (count, 1))) * rng.uniform(0.5, 1, (count, 2))]
    )


@given(st.integers(0, 999), st.integers(0, 200), st.floats(0, 0.9))
def test_equals_the_quadratic_greedy_rule(seed, count, overlap):
    rng = np.random.default_rng(seed)
    boxes, scores, groups = random_boxes(rng, count), rng.random(count), rng.integers(0, 3, count)
    clash = (iou_matrix(boxes, boxes) > overlap) & (groups[:, None] == groups)
    kept = []
    for i in np.argsort(-scores):
        if not clash[i, kept].any():
            kept.append(i)
    assert suppress(boxes, scores, overlap, groups).tolist() == kept


def test_ties_do_not_depend_on_order():
    rng = np.random.default_rng(0)
    boxes, order = random_boxes(rng, 200), rng.permutation(200)
    first, second = (b[suppress(b, np.ones(200), 0.2)] for b in (boxes, boxes[order]))
    assert np.array_equal(first, second)
