"""Arguments and options that several commands share."""

from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, Option

if TYPE_CHECKING:
    from skysift.pipelines.inputs import Data

LABELS, IMAGERY, PAPERS = "Labels", "Imagery", "The papers' variants"

Model = Annotated[str, Argument(metavar="MODEL", help="A model folder.")]
Inputs = Annotated[
    list[str],
    Argument(
        metavar="DATA...",
        help="Images, folders, globs, list files, gs:// or s3:// URLs, or a store.",
    ),
]
Overwrite = Annotated[
    bool, Option("--overwrite", help="Replace the output, once the new one is whole.")
]
Json = Annotated[bool, Option("--json", help="Print the summary as one JSON object.")]
Device = Annotated[Literal["auto", "cpu", "cuda"], Option(help="cuda fails if it cannot be had.")]
Seed = Annotated[int, Option(min=0, help="The same seed gives the same result.")]
Threshold = Annotated[
    float | None,
    Option(min=0, max=1, help="The lowest score to keep. Default: chosen on validation data."),
]
Backgrounds = Annotated[
    list[str] | None, Option("--background", help="Imagery with no objects in it. May be repeated.")
]
Labels = Annotated[
    str | None, Option(help="A label file or folder. Default: labels beside the images.")
]
AddedLabels = Annotated[
    list[str] | None,
    Option(
        "--add-labels",
        help="A file of more labels, such as a report's missing labels. May be repeated.",
        rich_help_panel=LABELS,
    ),
]
Layer = Annotated[str | None, Option(help="Which layer of a GeoPackage.", rich_help_panel=LABELS)]
ClassColumn = Annotated[
    str | None, Option(help="The column that holds the class.", rich_help_panel=LABELS)
]
Classes = Annotated[
    str | None, Option(help="Use only these classes: car,truck.", rich_help_panel=LABELS)
]
LabelledArea = Annotated[
    str | None,
    Option("--area", help="Polygons of the ground that was labelled.", rich_help_panel=LABELS),
]
Bands = Annotated[
    str | None,
    Option(help="Bands to read, by name or number from 1: 3,2,1.", rich_help_panel=IMAGERY),
]
Resolution = Annotated[
    float | None,
    Option(help="Metres a pixel, for images that do not say.", rich_help_panel=IMAGERY),
]
VoteLimit = Annotated[
    float | None,
    Option(
        "--vote-limit",
        "--o-lim",
        min=0,
        help="O_lim: a window leaves once its net votes pass this.",
        rich_help_panel=PAPERS,
    ),
]
NoEarlyExit = Annotated[
    bool,
    Option("--no-early-exit", help="Run every window through every stage.", rich_help_panel=PAPERS),
]


def listed(text: str | None) -> tuple[str, ...]:
    return tuple(word.strip() for word in (text or "").split(",") if word.strip())


def labelled_data(
    paths: list[str],
    labels: str | None,
    added: list[str] | None,
    layer: str | None,
    class_column: str | None,
    classes: str | None,
    area: str | None,
    resolution: float | None,
) -> "Data":
    from skysift.pipelines.inputs import Data

    return Data.of(
        *paths,
        resolution=resolution,
        labels=labels,
        layer=layer,
        class_column=class_column,
        classes=listed(classes),
        area=area,
        added=tuple(added or ()),
    )
