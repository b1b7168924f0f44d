"""Run a skysift model with only NumPy and onnxruntime.

The image must already be what the model reads: bytes, its bands in its order, at its working scale.
"""

import json
import os
from pathlib import Path

import numpy as np

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import onnxruntime


def pyramid(image, depth):
    levels = [image]
    for _ in range(depth - 1):
        height, width, bands = levels[-1].shape
        even = np.pad(levels[-1], ((0, height % 2), (0, width % 2), (0, 0)))
        blocks = even.reshape(len(even) // 2, 2, -1, 2, bands)
        levels.append(((blocks.sum(axis=(1, 3)) + 2) // 4).astype(np.uint8))
    return levels


def cut(levels, square, size):
    """A square (centre x, centre y, side), sampled bilinearly. Outside the image is black."""
    level = int(np.clip(np.floor(np.log2(square[2] / size) + 0.25), 0, len(levels) - 1))
    x, y, side = square / 2**level
    pixels = levels[level]
    for axis, centre in ((0, y), (1, x)):
        at = np.floor(
            (centre - 0.5 + (np.arange(size) + 0.5 - size / 2) * (side / size)) * 256 + 0.5
        )
        before, share = np.divmod(at.astype(int), 256)
        total = 0
        for index, weight in ((before, 256 - share), (before + 1, share)):
            weight = weight * ((index >= 0) & (index < pixels.shape[axis]))
            shape = (-1, 1, 1) if axis == 0 else (-1, 1)
            total = total + pixels.take(index, axis, mode="clip") * weight.reshape(shape)
        pixels = total
    return ((pixels + 32768) >> 16).astype(np.uint8)


def suppress(boxes, scores, overlap, groups):
    kept, left = [], np.lexsort((boxes[:, 0], boxes[:, 1], -scores))
    areas = (boxes[:, 2:] - boxes[:, :2]).prod(axis=1)
    while len(left):
        best, left = left[0], left[1:]
        kept.append(best)
        sides = np.minimum(boxes[left, 2:], boxes[best, 2:]) - np.maximum(
            boxes[left, :2], boxes[best, :2]
        )
        shared = sides.clip(0).prod(axis=1)
        iou = shared / (areas[left] + areas[best] - shared)
        left = left[(iou <= overlap) | (groups[left] != groups[best]).any(axis=1)]
    return np.array(kept, int)


def rows(table, index):
    return {name: column[index] for name, column in table.items()}


def joined(tables):
    return {name: np.concatenate([table[name] for table in tables]) for name in tables[0]}


def detect(folder, image):
    """Boxes in the image's pixels, scores, and indexes into the manifest's classes."""
    manifest = json.loads(Path(folder, "manifest.json").read_text())
    window, stride, first, count = (
        manifest["scan"][k] for k in ("window", "stride", "first_level", "levels")
    )
    levels = pyramid(image, first + count + 1)
    limit = np.array(manifest["vote_limit"], np.float32)

    def run(session, windows, views, **inputs):
        names = [output.name for output in session.get_outputs()]
        out = dict(zip(names, session.run(names, inputs | {"limit": limit}), strict=True))
        views = views[out["kept"]]
        kept = {name: out[name] for name in ("votes_out", "accepted", "score", "label")}
        box = out["box"] * views[:, 2:] + views[:, (0, 1, 0, 1)]
        return kept | {"window": windows[out["kept"]], "view": views, "box": box}, out.get(
            "carry_out"
        )

    for stage in manifest["stages"]:
        quicker = stage["file"].replace(".", "_int8.")
        file = quicker if quicker in manifest["checksums"] else stage["file"]
        session = onnxruntime.InferenceSession(
            Path(folder, file), providers=["CPUExecutionProvider"]
        )
        net = manifest["nets"][stage["net"]]
        if stage["reads"] == "dense":
            parts, margin = [], (window - stride) // 2
            for level in range(first, first + count):
                height, width, _ = levels[level].shape
                pads = (
                    (margin, margin + -height % stride),
                    (margin, margin + -width % stride),
                    (0, 0),
                )
                y, x = (
                    np.mgrid[0:height:stride, 0:width:stride].reshape(2, -1) + stride / 2
                ) * 2**level
                squares = np.column_stack([x, y, np.full(len(x), window << level)])
                parts.append(
                    run(session, squares, squares, pixels=np.pad(levels[level], pads)[None])[0]
                )
            found, carry = joined(parts), None
        elif (undecided := ~found["accepted"]).any():
            going, views = rows(found, undecided), found["view"][undecided]
            if stage["reads"] == "box":
                centre, side, box = going["window"][:, :2], going["window"][:, 2:], going["box"]
                longer = (box[:, 2:] - box[:, :2]).max(axis=1, keepdims=True)
                xy = np.clip((box[:, :2] + box[:, 2:]) / 2, centre - side / 2, centre + side / 2)
                views = np.hstack([xy, np.clip(longer * net["context"], side / 8, side * 2)])
            if stage["reads"] == "carry":  # its rows are the last of `found`
                inputs = {"carry": carry[undecided[-len(carry) :]]}
            else:
                inputs = {"pixels": np.stack([cut(levels, view, net["size"]) for view in views])}
            kept, carry = run(session, going["window"], views, votes=going["votes_out"], **inputs)
            found = joined([rows(found, ~undecided), kept])
        if stage["duplicates"] is not None:
            cells = found["window"][:, :2] // max(512, stride << (first + count - 1))
            found = rows(found, suppress(found["box"], found["score"], stage["duplicates"], cells))

    found["box"] = found["box"].clip(0, image.shape[1::-1] * 2)
    sound = (found["box"][:, 2:] > found["box"][:, :2]).all(axis=1)
    found = rows(found, sound & (found["score"] >= manifest["threshold"]))
    everywhere = np.zeros((len(found["box"]), 1))
    found = rows(found, suppress(found["box"], found["score"], manifest["overlap"], everywhere))
    return found["box"], found["score"], found["label"]
