"""Train with default settings on DATA/train, and score on DATA/test.

python benchmarks/accuracy.py DATA MODEL [options of train]
"""

import sys
from pathlib import Path

from common import labelled, show, skysift

if __name__ == "__main__":
    data, model, *options = sys.argv[1:]
    trained = skysift("train", *labelled(Path(data), "train"), "-o", model, "--overwrite", *options)
    scores = skysift("evaluate", model, *labelled(Path(data), "test"))
    keys = ("ap50", "ap50_95", "precision", "recall", "f1", "count_bias")
    show(data, [{"minutes": trained["wall"] / 60, **{key: scores[key] for key in keys}}])
    show("Validation", [trained["validation"]])
    show("Stages on the test split", scores["stages"])
