"""The YOLO side of the benchmarks. Ultralytics is AGPL, so run this in an environment of its own.

python benchmarks/yolo.py export WORK
python benchmarks/yolo.py sahi WORK DATA
python benchmarks/yolo.py train WORK DATA MINUTES
"""

import argparse
import csv
import os
import shutil
import time
from collections import defaultdict
from pathlib import Path

import cv2
import matplotlib

CORNERS = ("xmin", "ymin", "xmax", "ymax")
CORES = len(os.sched_getaffinity(0))


def offline_yolo(work: Path):
    """An untrained YOLO26n that fetches nothing and reports to nobody."""
    config = work / "config" / "Ultralytics"
    config.mkdir(parents=True, exist_ok=True)
    shutil.copy(Path(matplotlib.get_data_path(), "fonts/ttf/DejaVuSans.ttf"), config / "Arial.ttf")
    os.environ.update(
        YOLO_OFFLINE="true",
        YOLO_AUTOINSTALL="false",
        YOLO_CONFIG_DIR=str(config.parent),
        ORT_DISABLE_TELEMETRY="1",
    )
    os.chdir(work)
    from ultralytics import YOLO, settings

    settings.update(sync=False)
    return YOLO("yolo26n.yaml")


def write_set(data: Path, work: Path) -> list[str]:
    """Rewrite DATA/train and DATA/train.csv in YOLO's layout; return the class names."""
    by_image = defaultdict(list)
    with (data / "train.csv").open() as file:
        for row in csv.DictReader(file):
            by_image[row["image_path"]].append(row)
    names = sorted({row["label"] for rows in by_image.values() for row in rows})
    for folder in ("images", "labels"):
        (work / folder).mkdir(exist_ok=True)
    for name, rows in by_image.items():
        shutil.copyfile(data / "train" / name, work / "images" / name)
        height, width = cv2.imread(str(data / "train" / name)).shape[:2]
        lines = []
        for row in rows:
            x0, y0, x1, y1 = (float(row[key]) for key in CORNERS)
            box = (
                (x0 + x1) / 2 / width,
                (y0 + y1) / 2 / height,
                (x1 - x0) / width,
                (y1 - y0) / height,
            )
            lines.append(" ".join(map(str, (names.index(row["label"]), *box))))
        (work / "labels" / name).with_suffix(".txt").write_text("\n".join(lines))
    (work / "data.yaml").write_text(f"path: {work}\ntrain: images\nval: images\nnames: {names}\n")
    return names


def train(work: Path, data: Path, minutes: float) -> None:
    """Train from scratch for that long, and write the test split's boxes to WORK/found.csv."""
    model = offline_yolo(work)
    import torch

    names = write_set(data, work)
    # Ultralytics leaves a core idle on a CPU; give it all that this process may use.
    model.add_callback("on_train_start", lambda _: torch.set_num_threads(CORES))
    # Its own choice, MuSGD, works in bfloat16, which takes six times as long where it is emulated.
    native = torch.cpu._is_avx512_bf16_supported()
    optimiser = {} if native else {"optimizer": "AdamW", "lr0": 0.001, "warmup_bias_lr": 0}
    model.train(
        data=str(work / "data.yaml"), time=minutes / 60, imgsz=640, batch=4, nbs=4, cache="ram",
        pretrained=False, amp=False, val=False, plots=False, flipud=0.5, device="cpu",
        project=str(work), seed=0, **optimiser,
    )  # fmt: skip
    with (work / "found.csv").open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["image_path", *CORNERS, "label", "score"])
        for path in sorted((data / "test").iterdir()):
            boxes = model.predict(str(path), conf=0.001, verbose=False)[0].boxes
            for *box, score, label in boxes.data.tolist():
                writer.writerow([path.name, *box, names[int(label)], score])


def sahi(work: Path, data: Path) -> None:
    """Print the seconds an image, once warm. The network is untrained, so nothing needs merging."""
    network = offline_yolo(work)
    import torch
    from sahi import AutoDetectionModel
    from sahi.predict import get_sliced_prediction

    model = AutoDetectionModel.from_pretrained("ultralytics", model=network, device="cpu")
    marks = []
    for path in sorted((data / "test").iterdir())[:5]:
        get_sliced_prediction(
            str(path), model, slice_height=640, slice_width=640, overlap_height_ratio=0.2,
            overlap_width_ratio=0.2, perform_standard_pred=False, verbose=0,
        )  # fmt: skip
        torch.set_num_threads(CORES)
        marks.append(time.perf_counter())
    print((marks[-1] - marks[0]) / (len(marks) - 1))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=["export", "sahi", "train"])
    parser.add_argument("work", type=lambda text: Path(text).resolve())
    parser.add_argument("data", type=lambda text: Path(text).resolve(), nargs="?")
    parser.add_argument("minutes", type=float, nargs="?")
    args = parser.parse_args()
    if args.job == "export":
        for side in (640, 256):
            graph = offline_yolo(args.work).export(format="onnx", imgsz=side, opset=18)
            os.replace(graph, f"yolo{side}.onnx")
    elif args.job == "sahi":
        sahi(args.work, args.data)
    else:
        train(args.work, args.data, args.minutes)
