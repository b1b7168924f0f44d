"""Running a model on labelled images and scoring it, with the errors of each stage."""

import tempfile
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import shapely

from skysift.evaluation import metrics
from skysift.evaluation.metrics import ANY_CLASS, COCO_LEVELS, FALSE_ALARM, Found, Truth
from skysift.evaluation.review import Evaluation
from skysift.formats import files
from skysift.formats.georeference import pixels_of
from skysift.formats.labels.classes import same_classes
from skysift.formats.labels.coverage import area_layer
from skysift.formats.store import Store
from skysift.formats.working import TILE_SIDE, View
from skysift.geometry import boxes, tiles
from skysift.geometry.suppression import repeats
from skysift.pipelines.inputs import Data, label_summary, read_labelled
from skysift.pipelines.jobs import Execution, in_threads
from skysift.pipelines.reporting import check_report, write_report
from skysift.pipelines.scanning import Task, plan_tasks
from skysift.runtime.detector import Detector, Settings, merge
from skysift.runtime.runner import Visit, Windows, stage_table
from skysift.schemas.errors import InputError
from skysift.schemas.manifest import POINT_REACH
from skysift.schemas.values import Array, Detections, LabelledImage, Source

STILL_ON_OBJECT = 0.25
"""An object is still in the running while a window's box overlaps it by this IoU."""


@dataclass
class TileResult:
    windows: Windows
    alive: list[Array]
    """After each stage, the boxes that were accepted or went on."""
    counts: Array


def _scan(detector: Detector, settings: Settings, task: Task) -> TileResult:
    kept: dict[int, list[Windows]] = defaultdict(lambda: [Windows.none()])

    def note(visit: Visit) -> None:
        kept[visit.stage].append(visit.kept)

    run = detector.start(
        [task.view.tile(task.core, tiles.halo(detector.manifest.scan))], settings, note
    )
    windows, alive, accepted = run.finish(), [], np.zeros((0, 4))
    for stage in range(len(detector.manifest.stages)):
        after = Windows.join(kept[stage])
        alive.append(np.vstack([accepted, after.boxes]))
        accepted = np.vstack([accepted, after.boxes[after.accepted]])
    return TileResult(windows, alive, run.counts)


def _read(
    data: Data, execution: Execution
) -> tuple[list[tuple[LabelledImage, Source]], dict[str, Any]]:
    if data.store:
        store = Store(data.store)
        return list(store.images()), {
            k: store.summary[k] for k in ("images", "objects", "repairs", "notes")
        }
    labelled = read_labelled(data, execution.progress)
    area_file = Path()
    if labelled.guessed_areas:
        name, contents = area_layer(labelled.images)
        (area_file := Path(tempfile.mkdtemp(prefix="skysift-"), name)).write_bytes(contents)
    return [(x, Source.of(x.image)) for x in labelled.images], label_summary(
        labelled, str(area_file)
    )


def _truth(items: list[LabelledImage], classes: tuple[str, ...], notes: list[str]) -> Truth:
    names = sorted({name for x in items for name in x.objects.names[~x.objects.ignored]})
    spelled = same_classes(names, classes)
    if len(names) == len(classes) == 1 and spelled[names[0]] != classes[0]:
        notes.append(f"The labels' class {names[0]} is taken for the model's {classes[0]}.")
        spelled = {names[0]: classes[0]}
    numbers = {name: classes.index(known) for name, known in spelled.items() if known in classes}
    if names and not numbers:
        raise InputError(
            f"The labels have the classes {', '.join(names[:10])}, and the model has "
            f"{', '.join(classes[:10])}: none in common."
        )
    if unknown := [name for name in names if name not in numbers]:
        notes.append(
            f"The model has no class {', '.join(unknown[:10])}; those labels were left out."
        )
    truth = Truth.join(
        [
            Truth(
                x.objects.boxes,
                np.full(len(x.objects), image),
                np.array([numbers.get(name, ANY_CLASS) for name in x.objects.names], np.int64),
                x.objects.ignored,
            )
            for image, x in enumerate(items)
        ]
    )
    truth = truth[(truth.labels != ANY_CLASS) | truth.ignored]
    if len(twice := truth[repeats(truth.boxes, truth.ignored, truth.images) & ~truth.ignored]):
        worst = items[np.bincount(twice.images).argmax()].image.name
        notes.append(
            f"{len(twice):,} labels nearly repeat another, the most on {worst}. An object is found "
            "only once, so they count as misses."
        )
    return truth


def evaluate(
    model: files.Location,
    data: Data,
    settings: Settings | None = None,
    execution: Execution | None = None,
    distance: str | None = None,
    report: files.Location | None = None,
) -> Evaluation:
    """`distance` is how near its point a detection must be: pixels, like "10", or "6m"."""
    execution, start = execution or Execution(), time.perf_counter()
    if report:
        check_report(files.absolute(report))
    detector = Detector.load(model, execution.device)
    pairs, summary = _read(data, execution)
    some_classes = bool(data.labels.classes)
    result = assess(
        detector, pairs, summary, settings or Settings(), execution, distance, some_classes
    )
    if report:
        result.summary |= write_report(files.absolute(report), files.absolute(model), result)
    result.summary["seconds"] = round(time.perf_counter() - start, 2)
    return result


def assess(
    detector: Detector,
    pairs: Sequence[tuple[LabelledImage, Source]],
    summary: dict[str, Any],
    settings: Settings,
    execution: Execution,
    distance: str | None = None,
    some_classes: bool = False,
) -> Evaluation:
    """Scan and score, adding to `summary`. With `some_classes`, only those labelled count."""
    manifest, items = detector.manifest, [item for item, _ in pairs]
    truth = _truth(items, detector.classes, summary["notes"])
    views = [detector.view(source, settings) for _, source in pairs]
    tasks = [
        task
        for number, (view, item) in enumerate(zip(views, items, strict=True))
        for task in plan_tasks(number, view, manifest.scan, TILE_SIDE, item.area)
    ]
    results: list[list[TileResult]] = [[] for _ in views]
    scanned = in_threads(lambda task: _scan(detector, settings, task), tasks)
    for done, (task, result) in enumerate(zip(tasks, scanned, strict=True), 1):
        execution.progress("Scanning", done, len(tasks))
        results[task.source].append(result)

    merged = [
        _merged(n, views[n], items[n], results[n], manifest.overlap) for n in range(len(views))
    ]
    found, exits = Found.join([m[0] for m in merged]), np.concatenate([m[1] for m in merged])
    if some_classes:  # the labels of the other classes are gone, so their finds go too
        chosen = np.isin(found.labels, truth.labels)
        found, exits = found[chosen], exits[chosen]
    # Distances are compared in working pixels, which are of one size on the ground in every image.
    scales = np.array([view.scale * 2 for view in views])
    reach = 0.0
    if distance:
        reach = pixels_of(distance, manifest.imagery.resolution, "--distance")
        reach *= (
            manifest.imagery.scale
            if distance.strip().lower().endswith("m")
            else float(np.median(scales))
        )
    elif manifest.points or (boxes.sizes(truth.boxes) == 0).all(axis=1).any():
        reach = POINT_REACH * manifest.object_size
    working = replace(truth, boxes=truth.boxes * scales[truth.images])
    judged = metrics.judge(
        replace(found, boxes=found.boxes * scales[found.images]),
        working,
        len(detector.classes),
        (0.5,) if reach else COCO_LEVELS,
        reach,
    )
    threshold = detector.threshold(settings)
    overall, by_class = metrics.scores_by_class(judged, detector.classes, threshold)

    stages = stage_table(manifest, np.sum([r.counts for rs in results for r in rs], axis=0))
    false = exits[judged.order][(judged.verdicts[0] == FALSE_ALARM) & (judged.scores >= threshold)]
    running = working[~working.ignored]
    for number, stage in enumerate(stages):
        alive = [(n, r.alive[number]) for n, rs in enumerate(results) for r in rs]
        images = np.concatenate([np.full(len(b), n) for n, b in alive])
        still = metrics.covered(
            running, np.vstack([b for _, b in alive]), images, STILL_ON_OBJECT, reach
        )
        stage |= {"objects_lost": int((~still).sum()), "false_alarms": int((false == number).sum())}
        running = running[still]
    summary |= {
        **overall,
        "threshold": threshold,
        "distance_pixels": round(reach / float(np.median(scales)), 2) if reach else None,
        "classes": by_class,
        "stages": stages,
        "model": detector.model.checksum,
        "device": detector.device,
    }
    return Evaluation(summary, judged, found, truth, views, manifest.object_size)


def report_on_training(
    path: str,
    model: str,
    store: Store,
    held_out: Mapping[str, Any],
    settings: Settings,
    execution: Execution,
    some_classes: bool,
) -> dict[str, Any]:
    """`held_out` is each image's validation ground, as `training.split.hold_out` gives it."""
    detector, pairs, held = Detector.load(model, execution.device), list(store.images()), []
    for item, source in pairs:
        if (area := held_out.get(item.image.name)) is not None:
            area = area if item.area is None else area.intersection(item.area)
            outside = ~shapely.intersects_xy(area, *boxes.centres(item.objects.boxes).T)
            ignored = item.objects.ignored | outside
            objects = replace(item.objects, ignored=ignored | repeats(item.objects.boxes, ignored))
            held.append((LabelledImage(item.image, objects, area), source))
    scored, searched = (
        assess(detector, own, {"notes": []}, settings, execution, None, some_classes)
        for own in (held, pairs)
    )
    return write_report(path, model, scored, searched)


def _merged(
    number: int, view: View, item: LabelledImage, results: list[TileResult], overlap: float
) -> tuple[Found, Array]:
    """One image's detections, and the stage that each left at."""
    windows = Windows.join([Windows.none(), *(result.windows for result in results)])
    own, rows = merge(view, [Detections(windows.boxes, windows.scores, windows.labels)], overlap)
    counted = np.ones(len(own), bool)
    if item.area is not None:
        counted = shapely.intersects_xy(item.area, *boxes.centres(own.boxes).T)
    return Found(
        own.boxes, np.full(len(own), number), own.labels, own.scores, counted
    ), windows.stages[rows]
