"""Train with default settings on DATA/train, and score on DATA/test.

python benchmarks/accuracy.py DATA MODEL [--objects N] [--distance PIXELS] [options of train]

--objects trains on images, taken in a seeded random order, that hold about so many objects in all.
"""

import argparse
import os
from collections import Counter
from pathlib import Path

import numpy as np
from common import label_rows, labelled, show, skysift


def few_images(data, objects):
    counts, chosen = Counter(row[0] for row in label_rows(data / "train.csv")[1:]), []
    for name in np.random.default_rng(0).permutation(sorted(counts)):
        if sum(counts[other] for other in (*chosen, name)) <= objects:
            chosen.append(name)
    return [*(data / "train" / name for name in chosen), "--labels", data / "train.csv"]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("model")
    parser.add_argument("--objects", type=int)
    parser.add_argument("--distance")
    args, options = parser.parse_known_args()
    given = few_images(args.data, args.objects) if args.objects else labelled(args.data, "train")
    trained = skysift("train", *given, "-o", args.model, "--overwrite", *options)
    times = {"minutes": trained["wall"] / 60, "core_minutes": sum(os.times()[2:4]) / 60}
    show("Training", [{key: trained[key] for key in ("images", "objects")} | times])
    show("Validation", [trained["validation"]])
    matching = ["--distance", args.distance] if args.distance else []
    scores = skysift("evaluate", args.model, *labelled(args.data, "test"), *matching)
    keys = ("objects", "ap50", "ap50_95", "precision", "recall", "f1", "count_bias")
    rows = scores["classes"] | {"all": scores}
    show("Test", [{"class": name} | {key: row[key] for key in keys} for name, row in rows.items()])
    show("Stages on the test split", scores["stages"])
