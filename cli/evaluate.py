"""`skysift evaluate`."""

from collections.abc import Mapping
from typing import Annotated, Any

from typer import Option

from skysift.cli import console, options

COLUMNS = {
    "objects": "objects", "found": "found", "AP50": "ap50", "AP50:95": "ap50_95",
    "precision": "precision", "recall": "recall", "F1": "f1", "count bias": "count_bias",
}  # fmt: skip


def summary_lines(summary: Mapping[str, Any]) -> list[str]:
    classes = list(summary["classes"].items())
    rows = [
        {"class": name, **{title: scores[key] for title, key in COLUMNS.items()}}
        for name, scores in classes + [("all", summary)] * (len(classes) > 1)
    ]
    reach = summary["distance_pixels"]
    return [
        console.table(rows),
        f"Counts are at a score of {summary['threshold']:.2f}, on {summary['images']:,} images"
        f" (device: {summary['device']})."
        + (f" A detection matches a label within {reach} pixels." if reach else "")
        + "\n",
        console.table(summary["stages"]),
        *console.label_lines(summary),
        *console.report_lines(summary),
    ]


def evaluate(
    model: options.Model,
    inputs: options.Inputs,
    labels: options.Labels = None,
    threshold: options.Threshold = None,
    report: Annotated[
        str | None, Option(help="Write curves, scenes and mistakes to this .html file.")
    ] = None,
    device: options.Device = "auto",
    as_json: options.Json = False,
    added: options.AddedLabels = None,
    layer: options.Layer = None,
    class_column: options.ClassColumn = None,
    classes: options.Classes = None,
    area: options.LabelledArea = None,
    distance: Annotated[
        str | None,
        Option(
            help="Match centres within this distance: 10 pixels, or 6m.",
            rich_help_panel=options.LABELS,
        ),
    ] = None,
    bands: options.Bands = None,
    resolution: options.Resolution = None,
    vote_limit: options.VoteLimit = None,
    no_early_exit: options.NoEarlyExit = False,
) -> None:
    """Score a model on labelled images, class by class and stage by stage."""
    from skysift.pipelines import evaluate as job
    from skysift.runtime.detector import Settings

    data = options.labelled_data(
        inputs, labels, added, layer, class_column, classes, area, resolution
    )
    settings = Settings(threshold, vote_limit, not no_early_exit, options.listed(bands), resolution)
    with console.running((), device) as execution:
        summary = job.evaluate(model, data, settings, execution, distance, report).summary
    console.report(summary, as_json, *summary_lines(summary))
