"""`skysift train`."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from typer import Context, Option

from skysift.cli import console, options
from skysift.cli.options import LABELS, PAPERS


def summary_lines(summary: Mapping[str, Any], output: str) -> list[str]:
    checked = summary["validation"]
    return [
        f"Wrote {output}: {summary['stages']} stages for {', '.join(summary['classes'])}, from "
        f"{summary['objects']:,} objects on {summary['images']:,} images, "
        f"in {summary['seconds']:.0f} s on the {summary['device'].upper()}.",
        *(
            f"Mined {r['hard']:,} hard samples in {r['visited']:,} visits."
            for r in summary["mining"]
        ),
        f"On {checked['objects']:,} held-out objects: AP50 {checked['ap50']:.3f}; precision "
        f"{checked['precision']:.3f} and recall {checked['recall']:.3f} "
        f"at a score of {checked['threshold']:.2f}.",
        *console.label_lines(summary),
        *console.report_lines(summary),
    ]


def train(
    context: Context,
    inputs: options.Inputs,
    output: Annotated[str, Option("--output", "-o", help="The model folder to write.")],
    labels: options.Labels = None,
    backgrounds: options.Backgrounds = None,
    start: Annotated[str | None, Option("--from", help="A model to go on from.")] = None,
    samples: Annotated[
        list[str] | None, Option(help="Samples from skysift mine. May be repeated.")
    ] = None,
    effort: Annotated[float, Option(help="Train this many times as long.")] = 1,
    report: Annotated[
        str | None, Option(help="Where to write the report. Default: OUTPUT.report.html.")
    ] = None,
    no_report: Annotated[bool, Option("--no-report", help="Write no report.")] = False,
    seed: options.Seed = 0,
    device: options.Device = "auto",
    overwrite: options.Overwrite = False,
    as_json: options.Json = False,
    added: options.AddedLabels = None,
    layer: options.Layer = None,
    class_column: options.ClassColumn = None,
    classes: options.Classes = None,
    area: options.LabelledArea = None,
    point_size: Annotated[
        str | None,
        Option(
            help="The size of objects marked by points: 14 pixels, or 8m.", rich_help_panel=LABELS
        ),
    ] = None,
    bands: options.Bands = None,
    resolution: options.Resolution = None,
    preset: Annotated[
        Literal["default", "paper"],
        Option(help="paper is the SVM network as published.", rich_help_panel=PAPERS),
    ] = "default",
    optimise: Annotated[
        Literal["f1", "precision", "recall", "cost"] | None,
        Option(
            help="What O_lim is chosen for. Default: cost, or f1 for paper.", rich_help_panel=PAPERS
        ),
    ] = None,
    negatives: Annotated[
        Literal["mined", "exhaustive", "diverse", "random"],
        Option(help="Where background samples come from.", rich_help_panel=PAPERS),
    ] = "mined",
) -> None:
    """Train a detector from labelled images. Run it again to go on after an interruption."""
    console.require("train", "train")
    from skysift.formats.files import absolute
    from skysift.pipelines import train as job

    data = options.labelled_data(
        inputs, labels, added, layer, class_column, classes, area, resolution
    )
    recipe = job.Recipe(
        preset=preset,
        effort=effort,
        seed=seed,
        bands=options.listed(bands),
        point_size=point_size,
        objective=optimise,
        backgrounds=tuple(backgrounds or ()),
        samples=tuple(samples or ()),
        start=start and absolute(start),
        negatives=negatives,
    )
    with console.running(context.obj, device) as execution:
        page = None if no_report else report or f"{absolute(output)}.report.html"
        summary = job.train(data, output, recipe, execution, overwrite, page)
    console.report(summary, as_json, *summary_lines(summary, output))
