"""Graphs that do on a device what `geometry.pyramid` does on the CPU, to the byte."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from skysift.export.builder import Graph
from skysift.geometry.pyramid import SUBPIXELS


def _halve(g: Graph, bands: int) -> None:
    pixels = g.input("pixels", np.uint8, ["height", "width", bands])
    x = g("Unsqueeze", g("Transpose", g.cast(pixels, np.float32), perm=[2, 0, 1]), [0])
    padded = g("Pad", x, [0, 0, 0, 0, 0, 0, 1, 1])
    means = g("AveragePool", padded, kernel_shape=[2, 2], strides=[2, 2])
    half = g("Transpose", g("Squeeze", g("Floor", g("Add", means, 0.5)), [0]), perm=[1, 2, 0])
    g.output("flat", g("Reshape", pixels, [-1, bands]), np.uint8, ["pixels", bands])
    g.output("half", g.cast(half, np.uint8), np.uint8, ["half_height", "half_width", bands])


def _cut(g: Graph, bands: int) -> None:
    buffer = g.input("buffer", np.uint8, ["pixels", bands])
    levels = g.input("levels", np.int64, ["windows", 3])
    first, height, width = (g.rows(levels, i, i + 1, 1) for i in range(3))

    def taps(name: str, length: str) -> list[tuple[str, str]]:
        """The pixel before and the pixel after each position, each with its weight."""
        position = g.input(name, np.int64, ["windows", f"{name}s"])
        # Integer division truncates, so it is done where every position is positive.
        before = g("Sub", g("Div", g("Add", position, 1 << 30), SUBPIXELS), (1 << 30) // SUBPIXELS)
        share = g.cast(g("Sub", position, g("Mul", before, SUBPIXELS)), np.float32)
        pairs = []
        for index, weight in (
            (before, g("Sub", float(SUBPIXELS), share)),
            (g("Add", before, 1), share),
        ):
            inside = g("And", g("Greater", index, -1), g("Less", index, length))
            pairs.append(
                (
                    g("Mul", index, g.cast(inside, np.int64)),
                    g("Mul", weight, g.cast(inside, np.float32)),
                )
            )
        return pairs

    columns = [(g("Unsqueeze", x, [1]), g("Unsqueeze", w, [1, 3])) for x, w in taps("x", width)]
    terms = []
    for y, y_weight in taps("y", height):
        start = g("Unsqueeze", g("Add", first, g("Mul", y, width)), [2])
        for x, x_weight in columns:
            values = g.cast(g("Gather", buffer, g("Add", start, x), axis=0), np.float32)
            terms.append(g("Mul", g("Mul", values, x_weight), g("Unsqueeze", y_weight, [2, 3])))
    # Every sum is a whole number below 2**24, so float32 holds it exactly.
    total = g("Add", g("Sum", *terms), SUBPIXELS**2 / 2)
    pixels = g.cast(g("Floor", g("Mul", total, SUBPIXELS**-2.0)), np.uint8)
    g.output("cut", pixels, np.uint8, ["windows", "ys", "xs", bands])


def _take(g: Graph, bands: int) -> None:
    table, rows = (
        g.input("table", np.float32, ["all", "width"]),
        g.input("rows", np.int64, ["some"]),
    )
    g.output("taken", g("Gather", table, rows, axis=0), np.float32, ["some", "width"])


def _join(dtype: Any, g: Graph, bands: int) -> None:
    parts = [g.input(name, dtype, [f"{name}_rows", "width"]) for name in ("first", "second")]
    g.output("joined", g("Concat", *parts, axis=0), dtype, ["rows", "width"])


BUILDERS: dict[str, Callable[[Graph, int], None]] = {
    "halve": _halve,
    "cut": _cut,
    "take": _take,
    "join_bytes": partial(_join, np.uint8),
    "join_floats": partial(_join, np.float32),
}


def device_graphs(bands: int) -> dict[str, bytes]:
    graphs = {}
    for name, build in BUILDERS.items():
        build(graph := Graph(name), bands)
        graphs[f"{name}.onnx"] = graph.serialise()
    return graphs
