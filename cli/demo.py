"""`skysift demo`."""

from pathlib import Path
from typing import Annotated

from typer import Argument

from skysift.cli import console, options, train

MARKER = "README.txt"
ABOUT = "Made by skysift demo. The imagery is synthetic: it shows the steps, not the accuracy.\n"
TRAINING_SCENES, SIDE, EFFORT = 8, 1024, 0.3


def demo(
    folder: Annotated[Path, Argument(metavar="[DIR]", help="Where to put it all.")] = Path(
        "skysift-demo"
    ),
    device: options.Device = "auto",
    overwrite: options.Overwrite = False,
    as_json: options.Json = False,
) -> None:
    """Draw a synthetic cemetery, train on it, and find the tombs in a part never seen."""
    console.require("demo", "train")
    from skysift.cli.cemetery import METRES, Cemetery
    from skysift.evaluation.pictures import PALETTE, Marks, draw
    from skysift.formats import files
    from skysift.pipelines import train as training
    from skysift.pipelines.detect import detect
    from skysift.pipelines.evaluate import evaluate
    from skysift.pipelines.inputs import Data

    marker = folder / MARKER
    ours = marker.is_file() and marker.read_bytes() == ABOUT.encode()
    if not ours or (folder / "found.png").exists():  # an interrupted demo may go on
        files.check_output(files.absolute(folder), overwrite, MARKER if ours else "no marker")
    folder.mkdir(parents=True, exist_ok=True)
    marker.write_bytes(ABOUT.encode())
    model, scene, layer, picture = (
        folder / n for n in ("model", "unseen/scene.tif", "found.geojson", "found.png")
    )
    with console.running((), device) as execution:
        for seed in range(TRAINING_SCENES):
            Cemetery(seed, SIDE).save(
                folder / "train" / f"scene{seed}.tif", 2 * seed * SIDE * METRES
            )
            execution.progress("Drawing cemeteries", seed + 1, TRAINING_SCENES)
        Cemetery(TRAINING_SCENES, 1400).save(scene, -2 * SIDE * METRES)
        trained = training.train(
            Data.of(folder / "train"), model, training.Recipe(effort=EFFORT), execution, True
        )
        detect(model, Data.of(scene), layer, execution=execution, overwrite=True)
        result = evaluate(model, Data.of(scene), execution=execution, report=folder / "report.html")
    scores = result.summary
    shown = result.found.boxes[result.found.scores >= scores["threshold"]]
    (view,) = result.views
    draw(view, view.rect, [Marks(shown, PALETTE[0])], 1 / view.scale[0]).save(picture)
    console.report(
        {
            "synthetic": True,
            "train": trained,
            "evaluate": scores,
            "geojson": str(layer),
            "picture": str(picture),
        },
        as_json,
        *train.summary_lines(trained, str(model)),
        f"In the unseen scene: {scores['found']} found of {scores['objects']} tombs, "
        f"precision {scores['precision']:.3f}, recall {scores['recall']:.3f}.",
        f"Look at {picture} and {scores['report']}, or open {layer} over {scene} in QGIS.",
        "This imagery is synthetic: the figures say nothing of accuracy on real images.",
    )
