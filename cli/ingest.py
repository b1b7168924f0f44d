"""`skysift ingest`."""

from typing import Annotated

from typer import Context, Option

from skysift.cli import console, options


def ingest(
    context: Context,
    images: options.Inputs,
    output: Annotated[str, Option("--output", "-o", help="The store to write.")],
    labels: options.Labels = None,
    backgrounds: options.Backgrounds = None,
    added: options.AddedLabels = None,
    layer: options.Layer = None,
    class_column: options.ClassColumn = None,
    classes: options.Classes = None,
    area: options.LabelledArea = None,
    resolution: options.Resolution = None,
    overwrite: options.Overwrite = False,
    as_json: options.Json = False,
) -> None:
    """Write images and labels to a Parquet store."""
    from skysift.pipelines import ingest as job

    data = options.labelled_data(
        images, labels, added, layer, class_column, classes, area, resolution
    )
    with console.running(context.obj, "cpu") as execution:
        summary = job.ingest(data, output, execution, overwrite, backgrounds or ())
    console.report(
        summary,
        as_json,
        f"Wrote {output}: {summary['objects']:,} objects on {summary['images']:,} images, "
        f"in {summary['scenes']:,} scenes.",
        *console.label_lines(summary),
    )
