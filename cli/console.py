"""What commands print: progress and errors to stderr, summaries to stdout."""

import json
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, NoReturn

from skysift.schemas.errors import MissingExtraError

if TYPE_CHECKING:
    from skysift.pipelines.jobs import Execution
    from skysift.schemas.values import Device

EXTRAS = {
    "train": ("torch", "sklearn", "onnx", "safetensors", "jinja2", "matplotlib"),
    "serve": ("fastapi", "uvicorn", "prometheus_client"),
}
LOG_EVERY = 10
"""Seconds between lines of progress when stderr is no terminal."""


def say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def fail(message: str) -> NoReturn:
    say(f"Error: {' '.join(message.split())}")
    sys.exit(1)


def require(feature: str, extra: str) -> None:
    if not all(map(find_spec, EXTRAS[extra])):
        raise MissingExtraError.needing(feature, extra)


class _Lines:
    """Progress for a log."""

    def __init__(self) -> None:
        self.step, self.first, self.start, self.last = "", 0.0, 0.0, 0.0

    def __call__(self, step: str, done: float, total: float) -> None:
        now = time.monotonic()
        if step != self.step:
            self.step, self.first, self.start, self.last = step, done, now, now
            say(f"{step}...")
        elif now - self.last > LOG_EVERY and self.first < done < total:
            self.last = now
            left = (now - self.start) / (done - self.first) * (total - done)
            say(f"{step}: {done / total:.0%}, about {left:.0f} s left")


@contextmanager
def running(beam: tuple[str, ...] | None, device: "Device") -> Iterator["Execution"]:
    """An execution that shows its progress."""
    from skysift.pipelines.jobs import Execution, JobStaged

    try:
        if not sys.stderr.isatty():
            yield Execution(beam or (), device, _Lines())
            return
        from rich.console import Console
        from rich.progress import Progress, TaskID, TimeElapsedColumn

        columns = *Progress.get_default_columns(), TimeElapsedColumn()
        with Progress(
            *columns, console=Console(stderr=True), refresh_per_second=2, redirect_stdout=False
        ) as bars:
            tasks: dict[str, TaskID] = {}

            def show(step: str, done: float, total: float) -> None:
                if step not in tasks:
                    tasks[step] = bars.add_task(step, total=total)
                bars.update(tasks[step], completed=done, total=total)

            yield Execution(beam or (), device, show)
    except JobStaged:
        say("The job was described to Beam and not run, as its arguments asked.")
        sys.exit(0)


def _cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.3f}" if abs(value) < 1000 else f"{value:,.0f}"
    return "-" if value is None else f"{value:,}" if isinstance(value, int) else str(value)


def table(rows: Sequence[Mapping[str, Any]]) -> str:
    """Plain columns. A markup language would give meaning to the user's names."""
    if not rows:
        return ""
    cells = [
        [key.replace("_", " ") for key in rows[0]],
        *([_cell(v) for v in row.values()] for row in rows),
    ]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    left = [isinstance(value, str) for value in rows[0].values()]
    return "\n".join(
        "  ".join(
            c.ljust(w) if text else c.rjust(w) for c, w, text in zip(row, widths, left, strict=True)
        ).rstrip()
        for row in cells
    )


def label_lines(summary: Mapping[str, Any]) -> list[str]:
    repairs = "; ".join(f"{count:,} {what}" for what, count in summary["repairs"].items())
    return [f"Labels: {repairs}."] * bool(repairs) + [f"Note: {note}" for note in summary["notes"]]


def report_lines(summary: Mapping[str, Any]) -> list[str]:
    lines = [f"Look at {summary['report']}."] if "report" in summary else []
    if layer := summary.get("missing_labels_layer"):
        lines.append(
            f"Likely missing labels: {summary['likely_missing_labels']:,}. Delete "
            f"the wrong ones from {layer}, and train with --add-labels and that file."
        )
    return lines


def report(summary: Mapping[str, Any], as_json: bool, *lines: str) -> None:
    print(json.dumps(summary) if as_json else "\n".join(filter(None, lines)))
