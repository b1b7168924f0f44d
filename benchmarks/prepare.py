"""Lay a clone of a public data set out as train/ and test/ folders with their labels.

python benchmarks/prepare.py nwpu CLONE/data/NWPU_VHR OUT
python benchmarks/prepare.py urban CLONE OUT
"""

import csv
import re
import shutil
import sys
from pathlib import Path

NWPU_CLASSES = (
    "airplane", "ship", "storage tank", "baseball diamond", "tennis court",
    "basketball court", "ground track field", "harbor", "bridge", "vehicle",
)  # fmt: skip


def nwpu(clone: Path, out: Path) -> None:
    for split in ("train", "test"):
        (out / split).mkdir(parents=True)
        with (out / f"{split}.csv").open("w", newline="") as file:
            writer = csv.writer(file)
            writer.writerow(["image_path", "xmin", "ymin", "xmax", "ymax", "label"])
            for name in (clone / "image_set" / f"{split}.txt").read_text().split():
                shutil.copy(clone / "positive_image_set" / f"{name}.jpg", out / split)
                for line in (clone / "ground_truth" / f"{name}.txt").read_text().splitlines():
                    if numbers := re.findall(r"\d+", line):
                        label = NWPU_CLASSES[int(numbers[4]) - 1]
                        writer.writerow([f"{name}.jpg", *numbers[:4], label])


def urban(clone: Path, out: Path) -> None:
    """The published train and validation lists together are ours to train on."""
    for split, lists in (("train", ("train", "val")), ("test", ("test",))):
        (out / split).mkdir(parents=True)
        for part in lists:
            for name in (clone / f"{part}_socal.txt").read_text().split():
                shutil.copy(clone / "images" / f"{name}.tif", out / split)
                labels = clone / "json" / f"{name}.json"
                # The set has no file for a tile without trees; an empty one says so.
                (out / split / labels.name).write_bytes(
                    labels.read_bytes() if labels.exists() else b""
                )


if __name__ == "__main__":
    {"nwpu": nwpu, "urban": urban}[sys.argv[1]](Path(sys.argv[2]), Path(sys.argv[3]))
