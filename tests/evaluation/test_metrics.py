import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from skysift.evaluation.metrics import ANY_CLASS, COCO_LEVELS, Found, Judged, Truth, judge


def as_coco(table, **extra):
    sized = np.hstack([table.boxes[:, :2], table.boxes[:, 2:] - table.boxes[:, :2]])
    return [
        {"id": i + 1, "image_id": int(table.images[i]), "category_id": int(table.labels[i]), "bbox": box.tolist(),
         "area": box[2] * box[3], **{key: column[i].item() for key, column in extra.items()}}
        for i, box in enumerate(sized)
    ]  # fmt: skip


@pytest.mark.parametrize("seed", range(6))
def test_agrees_with_pycocotools(seed):
    rng = np.random.default_rng(seed)
    corner = rng.uniform(0, 150, (150, 2))
    boxes = np.hstack([corner, corner + rng.uniform(15, 60, (150, 2))])
    truth = Truth(boxes, rng.integers(0, 4, 150), rng.integers(0, 3, 150), rng.random(150) < 0.1)
    near = truth[rng.integers(0, 150, 400)]
    labels = np.where(rng.random(400) < 0.8, near.labels, rng.integers(0, 3, 400))
    found = Found(
        near.boxes + rng.normal(0, 2.5, (400, 4)),
        near.images,
        labels,
        rng.random(400),
        np.ones(400, bool),
    )

    coco = COCO()
    coco.dataset = {
        "info": {},
        "images": [{"id": i} for i in range(4)],
        "categories": [{"id": i} for i in range(3)],
        "annotations": as_coco(truth, iscrowd=truth.ignored.astype(int)),
    }
    coco.createIndex()
    reference = COCOeval(coco, coco.loadRes(as_coco(found, score=found.scores)), "bbox")
    reference.params.maxDets = [1, 10, 1000]
    reference.evaluate()
    reference.accumulate()
    precision = reference.eval["precision"][:, :, :, 0, -1]

    judged = judge(found, truth, 3, COCO_LEVELS)
    for label in range(3):
        assert judged.average_precision(label) == pytest.approx(precision[:, :, label].mean(axis=1))
    assert judged.mean_average_precision().mean() == pytest.approx(precision.mean())


def points(*xs):
    return np.array([[x, 0, x, 0] for x in xs], float)


def test_points_match_one_to_one_within_the_distance():
    truth = Truth(points(0, 100, 200), np.zeros(3, int), np.zeros(3, int), np.zeros(3, bool))
    found = Found(
        points(3, 4, 109, 211),
        np.zeros(4, int),
        np.zeros(4, int),
        np.array([0.9, 0.8, 0.7, 0.6]),
        np.ones(4, bool),
    )
    judged = judge(found, truth, 1, distance=10)
    assert judged.verdicts[0].tolist() == [1, 0, 1, 0]
    assert judged.counts(0.65) == pytest.approx(
        {
            "objects": 3,
            "found": 3,
            "precision": 2 / 3,
            "recall": 2 / 3,
            "f1": 2 / 3,
            "count_bias": 0,
        }
    )
    assert 0.6 < judged.best_threshold() < 0.7


def test_ignored_labels_and_unlabelled_ground_raise_no_false_alarm():
    boxes = np.array([[0, 0, 10, 10], [20, 0, 30, 10], [40, 0, 50, 10.0]])
    truth = Truth(boxes[:1], np.zeros(1, int), np.array([ANY_CLASS]), np.ones(1, bool))
    found = Found(
        boxes,
        np.zeros(3, int),
        np.ones(3, int),
        np.array([3.0, 2, 1]),
        np.array([True, False, True]),
    )
    assert judge(found, truth, 2).verdicts[0].tolist() == [-1, -1, 0]


def test_among_thresholds_of_nearly_equal_f1_the_count_decides():
    verdicts = np.array([1] * 800 + [0, 1] * 300 + [0] * 600)
    scores, zeros = np.linspace(1, 0, 2000), np.zeros(2000, int)
    judged = Judged(zeros, scores, zeros, verdicts[None], zeros, np.array([1300]))
    best = max(judged.counts(score)["f1"] for score in scores)
    chosen = judged.counts(judged.best_threshold())
    assert best - 0.003 <= chosen["f1"] < best and 1300 <= chosen["found"] < 1400
