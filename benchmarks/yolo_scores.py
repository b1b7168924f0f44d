"""Score the boxes that `yolo.py train` wrote, with skysift's metric.

python benchmarks/yolo_scores.py DATA WORK/found.csv
"""

import csv
import sys
from pathlib import Path

import numpy as np

from skysift.evaluation.metrics import COCO_LEVELS, Found, Truth, judge
from skysift.schemas.tables import CORNERS


def read(path):
    with open(path) as file:
        return list(csv.DictReader(file))


if __name__ == "__main__":
    labels, boxes = read(Path(sys.argv[1], "test.csv")), read(sys.argv[2])
    images, classes = (
        sorted({row[key] for row in labels + boxes}) for key in ("image_path", "label")
    )

    def columns(rows):
        corners = np.array([[float(row[key]) for key in CORNERS] for row in rows])
        return (
            corners,
            np.array([images.index(r["image_path"]) for r in rows]),
            np.array([classes.index(r["label"]) for r in rows]),
        )

    found = Found(
        *columns(boxes), np.array([float(row["score"]) for row in boxes]), np.ones(len(boxes), bool)
    )
    ap = judge(
        found, Truth(*columns(labels), np.zeros(len(labels), bool)), len(classes), COCO_LEVELS
    ).mean_average_precision()
    print(f"AP50 {ap[0]:.3f}, AP50:95 {ap.mean():.3f}")
