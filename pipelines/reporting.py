"""Writing a report, and beside it the layer of likely missing labels."""

from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from itertools import count
from typing import Any

import numpy as np

from skysift.evaluation.review import Evaluation
from skysift.formats import files
from skysift.formats.results import Layout, write_results
from skysift.runtime.model import training_record
from skysift.schemas.errors import InputError, MissingExtraError, OutputExistsError
from skysift.schemas.values import Detections

OUR_MARK = b'<meta name="generator" content="skysift">'


def check_report(path: str) -> None:
    """Before any work. An earlier report may be replaced, and nothing else."""
    if not all(map(find_spec, ("jinja2", "matplotlib"))):
        raise MissingExtraError.needing("A report", "report")
    if files.suffix(path) not in (".html", ".htm"):
        raise InputError(f"{path}: a report's name must end in .html.")
    if files.exists(path):
        with files.open_file(path) as file:
            if OUR_MARK not in file.read(256):
                raise OutputExistsError(
                    f"{path} is no report of skysift's; name another with --report."
                )


def mining_rounds(model: str) -> Sequence[Mapping[str, Any]]:
    """Every round that a model has on record, with those of the models that it went on from."""
    record = training_record(model)
    return [*record.get("earlier_mining", ()), *record.get("mining", ())]


def _write_layer(report: str, searched: Evaluation) -> str | None:
    """Under a name that is free, since the user may have worked on an earlier layer."""
    if not len(found := searched.likely_missing):
        return None
    results = []
    for number in np.unique(found.images):
        own = found[found.images == number]
        image = searched.views[number].source.grid
        results.append((image, Detections(own.boxes, own.scores, own.labels)))
    images = [image for image, _ in results]
    kind = ".gpkg" if all(image.crs for image in images) else ".csv"
    stem = f"{files.without_suffix(report)}.missing-labels"
    names = (f"{stem}{f'-{number}' * (number > 1)}{kind}" for number in count(1))
    path = next(name for name in names if not files.exists(name))
    layout = Layout.of(kind, images, tuple(searched.classes), searched.summary["model"])
    write_results(path, layout, results)
    return path


def write_report(
    path: str, model: str, scored: Evaluation, searched: Evaluation | None = None
) -> dict[str, Any]:
    """Return what a summary says of it.

    After training, `scored` is the validation ground, and labels are `searched` for on all of it.
    """
    from skysift.evaluation.report import Contents, render  # matplotlib is slow to import

    everywhere = searched or scored
    layer = _write_layer(path, everywhere)
    contents = Contents(
        "Training" if searched else "Evaluation",
        files.name(model),
        scored,
        everywhere,
        layer and files.name(layer),
        searched is not None,
        mining_rounds(model),
    )
    files.write(path, render(contents).encode(errors="replace"))
    return {
        "report": path,
        "likely_missing_labels": len(everywhere.likely_missing),
        "missing_labels_layer": layer,
    }
