"""`skysift detect`."""

import signal
from collections.abc import Mapping
from typing import Annotated, Any, Literal

from typer import Context, Exit, Option

from skysift.cli import console, options
from skysift.schemas.errors import InputError

JOBS = "Large jobs"
SOME_FAILED = 3


def summary_lines(summary: Mapping[str, Any]) -> list[str]:
    classes = summary["classes"]
    return [
        f"Wrote {summary['output']}: {summary['detections']:,} objects in "
        f"{summary['images'] - summary['failed']:,} images ({summary['megapixels']:,} Mpx, "
        f"{summary['seconds']} s, device: {summary['device']}).",
        f"Drew {summary['pictures']:,} pictures in {summary['preview']}."
        if "preview" in summary
        else "",
        console.table([{"class": k, "count": v} for k, v in classes.items() if len(classes) > 1]),
        console.table(summary.get("areas", [])),
    ]


def detect(
    context: Context,
    model: options.Model,
    inputs: options.Inputs,
    output: Annotated[
        str | None,
        Option("--output", "-o", help="A .gpkg, .geojson, .parquet, .json (COCO) or .csv file."),
    ] = None,
    threshold: options.Threshold = None,
    preview: Annotated[
        bool, Option("--preview", help="Also draw the boxes on pictures, in OUTPUT.preview/.")
    ] = False,
    area: Annotated[str | None, Option(help="Scan only these polygons, and count in each.")] = None,
    mosaic: Annotated[bool, Option("--mosaic", help="Files that overlap are one survey.")] = False,
    separate: Annotated[bool, Option("--separate", help="Scan each file alone.")] = False,
    device: options.Device = "auto",
    overwrite: options.Overwrite = False,
    as_json: options.Json = False,
    bands: options.Bands = None,
    resolution: options.Resolution = None,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Estimate the job from a sample.", rich_help_panel=JOBS)
    ] = False,
    status: Annotated[
        str | None,
        Option(help="Write each image's status, area and count to this CSV.", rich_help_panel=JOBS),
    ] = None,
    watch: Annotated[
        bool,
        Option(
            "--watch",
            help="Scan files as they arrive, into an output folder.",
            rich_help_panel=JOBS,
        ),
    ] = False,
    kind: Annotated[
        Literal["csv", "geojson", "gpkg", "parquet", "json"] | None,
        Option(
            "--format",
            help="Of --watch results. Default: geojson, or csv if not on a map.",
            rich_help_panel=JOBS,
        ),
    ] = None,
    tile: Annotated[
        int | None,
        Option(min=1, max=8192, help="A tile's side in the model's pixels.", rich_help_panel=JOBS),
    ] = None,
    vote_limit: options.VoteLimit = None,
    no_early_exit: options.NoEarlyExit = False,
) -> None:
    """Find objects in images. Run it again to go on after an interruption."""
    from skysift.pipelines import detect as job
    from skysift.pipelines.inputs import Data
    from skysift.runtime.detector import Settings

    if mosaic and separate:
        raise InputError("Pass --mosaic or --separate, not both.")
    if watch and (mosaic or area or dry_run or status or preview):
        raise InputError(
            "--watch takes each file alone: no --mosaic, --area, --dry-run, --status or --preview."
        )
    if kind and not watch:
        raise InputError(
            "--format goes with --watch; otherwise the output's suffix picks the format."
        )
    settings = Settings(threshold, vote_limit, not no_early_exit, options.listed(bands), resolution)
    scope = job.Scope(
        "mosaic" if mosaic else "separate" if separate else "refuse", area, tile or job.Scope.tile
    )
    with console.running(context.obj, device) as execution:
        if dry_run:
            summary = job.estimate(model, Data.of(*inputs), settings, scope, execution)
        elif output is None:
            raise InputError("Name the output with -o.")
        elif watch:
            from skysift.pipelines import streaming

            signal.signal(signal.SIGTERM, signal.default_int_handler)
            try:
                streaming.watch(model, inputs, output, kind and f".{kind}", settings, execution)
            except KeyboardInterrupt:
                console.say("Stopped. The same command goes on from here.")
            return
        else:
            summary = job.detect(
                model,
                Data.of(*inputs),
                output,
                settings,
                scope,
                execution,
                overwrite,
                status,
                preview,
            )
    if dry_run:
        console.report(
            summary, as_json, console.table([summary | {"core_hours": str(summary["core_hours"])}])
        )
        return
    console.report(summary, as_json, *summary_lines(summary))
    if summary["failed"]:
        first = next(iter(summary["failures"].values()))
        console.say(
            f"Error: {summary['failed']:,} of {summary['images']:,} images failed; "
            f"see {summary['status_table']}. The first: {first}"
        )
        raise Exit(SOME_FAILED)
