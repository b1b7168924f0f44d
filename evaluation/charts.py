"""The report's charts, as SVG."""

import io
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure

from skysift.evaluation.metrics import RECALL_POINTS
from skysift.evaluation.review import Evaluation

MOST_CURVES = 10
INK = "#2a6fb0"


def _svg(figure: Figure) -> bytes:
    """Text stays text, which the browser draws in any script."""
    style = {"svg.fonttype": "none", "svg.hashsalt": "skysift"}
    for axes in figure.axes:
        axes.spines[["top", "right"]].set_visible(False)
    with matplotlib.rc_context(style), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure.savefig(file := io.BytesIO(), format="svg", metadata={"Date": None})
    return file.getvalue()


def precision_recall(evaluation: Evaluation) -> bytes:
    """A curve for each of the commonest classes, with a dot at the threshold."""
    figure, judged = Figure((6.4, 4), layout="constrained"), evaluation.judged
    axes, lines, names = figure.subplots(), [], []
    for label in np.argsort(-judged.objects, kind="stable")[:MOST_CURVES].tolist():
        if judged.objects[label]:
            scores = evaluation.summary["classes"][name := evaluation.classes[label]]
            lines += axes.plot(RECALL_POINTS, judged.precisions(label)[0], clip_on=False)
            at = scores["recall"], scores["precision"]
            axes.plot(*at, "o", color=lines[-1].get_color(), clip_on=False)
            names.append(f"{scores['ap50']:.3f} {name[:24]}")
    axes.set(xlabel="recall", ylabel="precision", xlim=(0, 1), ylim=(0, 1))
    axes.grid(alpha=0.3)
    for text in figure.legend(lines, names, loc="outside right upper", title="AP50").get_texts():
        text.set_parse_math(False)
    return _svg(figure)


def _bars(axes: Any, names: Sequence[str], values: Sequence[int], title: str) -> None:
    bars = axes.barh(range(len(values)), values, color=INK, tick_label=names)
    axes.bar_label(bars, [f"{value:,}" for value in values], padding=3)
    axes.set(xlabel=title)
    axes.invert_yaxis()


def funnel(summary: Mapping[str, Any]) -> bytes:
    """The windows that enter each stage, and the labelled objects that are still in play."""
    figure, stages = Figure((6.4, 4), layout="constrained"), summary["stages"]
    windows, objects = figure.subplots(2)
    names = [*(f"stage {stage['stage']}" for stage in stages), "found"]
    entering = [*(stage["windows"] for stage in stages), summary["found"]]
    _bars(windows, names, entering, "windows that enter")
    windows.set(xscale="symlog", xlim=(0, 10 * max(*entering, 1)))
    lost = np.cumsum([0, *(stage["objects_lost"] for stage in stages[:-1])])
    hits = round(summary["recall"] * summary["objects"])
    _bars(objects, names, [*(summary["objects"] - lost).tolist(), hits], "objects still in play")
    objects.set(xlim=(0, 1.15 * max(summary["objects"], 1)))
    return _svg(figure)


def mining(rounds: Sequence[Mapping[str, Any]]) -> bytes:
    figure = Figure((9, 1 + 0.4 * len(rounds)), layout="constrained")
    names = [f"round {number}" for number in range(1, len(rounds) + 1)]
    titles = {
        "dense_windows": "windows in the dense pass",
        "visited": "windows scored singly",
        "hard": "hard samples",
    }
    for axes, (key, title) in zip(figure.subplots(1, 3), titles.items(), strict=True):
        _bars(axes, names, values := [each[key] for each in rounds], title)
        axes.set(xticks=[], xlim=(0, 1.6 * max(*values, 1)))
    return _svg(figure)
