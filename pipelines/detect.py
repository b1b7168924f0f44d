"""The batch detection job."""

import time
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any

import numpy as np

from skysift.formats import files, mosaics
from skysift.formats.discovery import PREVIEW_FILE
from skysift.formats.gdal import source_stamp
from skysift.formats.mosaics import Overlaps
from skysift.formats.results import Layout, csv_bytes, output_kind
from skysift.formats.text import read_json
from skysift.formats.working import TILE_SIDE, View
from skysift.pipelines import assembly, previews, scanning
from skysift.pipelines.areas import Areas
from skysift.pipelines.assembly import Assembly, Tally
from skysift.pipelines.inputs import Data, probe_images
from skysift.pipelines.jobs import Execution, fingerprint, run_job, shared_detector
from skysift.pipelines.scanning import ScanBatch, Scanned, Task
from skysift.runtime.detector import Detector, Settings
from skysift.runtime.model import Model
from skysift.runtime.runner import stage_table
from skysift.schemas.errors import InputError, JobError
from skysift.schemas.values import Source

MOSTLY_FAILED = 10
PARTITION_BATCHES = 32
PARTITIONED_FILE = "_skysift"
ESTIMATE_TILES = 12


@dataclass(frozen=True)
class Scope:
    """What to scan, and how to cut it."""

    overlaps: Overlaps = "refuse"
    area: str | None = None
    tile: int = TILE_SIDE


@dataclass
class Plan:
    names: list[str]
    views: list[View]
    tasks: list[Task]
    failures: dict[str, str]
    areas: Areas | None


def _check_failures(failures: dict[str, str], images: int) -> None:
    first = next(iter(failures.values()), "")
    if len(failures) == images == 1:
        raise InputError(first)
    if len(failures) == images or len(failures) > max(images / 2, MOSTLY_FAILED):
        raise JobError(f"Stopped: {len(failures)} of {images} images failed. The first: {first}")


def plan(
    detector: Detector, data: Data, settings: Settings, scope: Scope, execution: Execution
) -> Plan:
    failures: dict[str, str] = {}
    if data.store:
        from skysift.formats.store import Store  # Parquet is slow to import

        sources = [source for _, source in Store(data.store).images()]
        names = [source.grid.name for source in sources]
    else:
        images, failures = probe_images(data.paths, settings.resolution, execution.progress)
        names = [*(image.name for image in images), *failures]
        for image in images:
            try:
                detector.view(Source.of(image), settings)
            except InputError as error:
                failures[image.name] = str(error)
        _check_failures(failures, len(names))
        sources = mosaics.group([i for i in images if i.name not in failures], scope.overlaps)
    views = [detector.view(source, settings) for source in sources]
    areas = None
    if scope.area:
        areas = Areas.read(scope.area, [part.image for source in sources for part in source.files])
    tasks = [
        task
        for number, view in enumerate(views)
        for task in scanning.plan_tasks(
            number, view, detector.manifest.scan, scope.tile, areas and areas.of_source(view.source)
        )
    ]
    return Plan(names, views, tasks, failures, areas)


def estimate(
    model: files.Location, data: Data, settings: Settings, scope: Scope, execution: Execution
) -> dict[str, Any]:
    """What a job would take, from scanning a random few of its tiles."""
    detector = Detector.load(model, execution.device)
    job = plan(detector, data, settings, scope, execution)
    chosen = np.random.default_rng(0).permutation(len(job.tasks))[:ESTIMATE_TILES]
    sample = [job.tasks[i] for i in chosen]
    scanning.scan_tasks(
        detector, sample[:1], settings
    )  # loading compiled code is not the job's pace
    start = time.perf_counter()
    scanning.scan_tasks(detector, sample, settings)
    pace = (time.perf_counter() - start) / max(1, sum(task.pixels for task in sample))
    pixels = sum(task.pixels for task in job.tasks)
    paths = {part.image.path for task in job.tasks for part in task.view.source.parts}
    return {
        "files": len(paths),
        "failed": len(job.failures),
        "bytes": sum(map(files.size, paths)),
        "megapixels": round(pixels / 1e6, 1),
        "tiles": len(job.tasks),
        "sampled_tiles": len(sample),
        "core_hours": float(f"{pace * pixels / 3600:.3g}"),
    }


def _write_plans(batches: list[list[Task]], work: str) -> dict[str, str]:
    """By the file that each batch will give, its plan. The name stands for its files' contents."""
    stamps: dict[str, str] = {}
    there, pieces = files.listing(f"{work}/plans"), {}
    for batch in batches:
        paths = sorted({part.image.path for task in batch for part in task.view.source.parts})
        stamps |= {path: source_stamp(path) for path in paths if path not in stamps}
        text = scanning.PLAN.dump_json(batch)
        path = f"{work}/plans/{fingerprint(text, [stamps[path] for path in paths])}.json"
        if path not in there:
            files.write(path, text)
        pieces[ScanBatch.result_of(path)] = path
    for path in files.listing(f"{work}/scanned"):
        if path not in pieces or Scanned.load(path).failures:
            files.remove(path)
    return pieces


def _write_partitioned(
    whole: Assembly, batches: list[list[Task]], areas: Areas | None, work: str, execution: Execution
) -> Tally:
    """Have the workers write `work`/output, a file for each run of sources."""
    for stale in ("output", "tallies"):
        files.remove(f"{work}/{stale}")
    spans, pieces = [(batch[0].source, batch[-1].source) for batch in batches] or [(0, 0)], {}
    for number, run in enumerate(assembly.partitions(spans, PARTITION_BATCHES)):
        views = {n: whole.views[n] for n in range(spans[run][0][0], spans[run][-1][1] + 1)}
        part = Assembly(whole.layout, whole.overlap, views, whole.scanned[run])
        tally, path = f"{work}/tallies/{number}.json", f"{work}/partitions/{number}.json"
        files.write(
            path,
            assembly.plan_partition(part, areas, f"{work}/output/part-{number:05d}.parquet", tally),
        )
        pieces[tally] = path
    run_job("Writing", assembly.write_partition, pieces, execution)
    files.write(f"{work}/output/{PARTITIONED_FILE}", whole.layout.model.encode())
    total = Tally()
    for tally in pieces:
        total.add(Tally(**read_json(tally)))
    return total


def detect(
    model: files.Location,
    data: Data,
    output: files.Location,
    settings: Settings | None = None,
    scope: Scope | None = None,
    execution: Execution | None = None,
    overwrite: bool = False,
    status: files.Location | None = None,
    preview: bool = False,
) -> dict[str, Any]:
    """Scan and write. If images fail, the summary's `failed` counts them and a table says why."""
    settings, scope, execution = settings or Settings(), scope or Scope(), execution or Execution()
    start, model, output = time.perf_counter(), files.absolute(model), files.absolute(output)
    kind = output_kind(output)
    partitioned = kind == ".parquet" and bool(execution.beam)
    files.check_output(output, overwrite, PARTITIONED_FILE if partitioned else None)
    if status:
        files.check_output(files.absolute(status), overwrite)
    if preview:
        files.check_output(previews.folder_of(output), overwrite, PREVIEW_FILE)
    checksum = Model.load(model).checksum
    # With a cluster, the device is the workers' affair.
    detector = shared_detector(model, checksum, "cpu" if execution.beam else execution.device)
    job = plan(detector, data, settings, scope, execution)
    images = [part.image for view in job.views for part in view.source.files]
    layout = Layout.of(kind, images, detector.classes, checksum)

    work = files.fresh_work(output, fingerprint(checksum, settings, version("skysift")))
    batches = list(scanning.batches(job.tasks))
    pieces = _write_plans(batches, work)
    reused = run_job(
        "Scanning",
        ScanBatch(model, checksum, execution.device, settings),
        pieces,
        execution,
        reads=[model, *(part.image.path for view in job.views for part in view.source.parts)],
        pixels=sum(task.pixels for task in job.tasks),
    )
    failures = dict(job.failures)
    read: set[str] = set()
    for batch in map(Scanned.load, pieces):
        failures |= batch.failures
        read |= batch.pixels.keys()
    try:
        _check_failures({k: v for k, v in failures.items() if k not in read}, len(job.names))
    except InputError:
        files.remove(files.work_folder(output))
        raise

    whole = Assembly(layout, detector.manifest.overlap, dict(enumerate(job.views)), list(pieces))
    if partitioned:
        tally = _write_partitioned(whole, batches, job.areas, work, execution)
        files.publish(f"{work}/output", output, PARTITIONED_FILE)
    else:
        tally = whole.write(output, job.areas, work)
    tally.failures = failures
    rows = assembly.status_rows(job.names, job.views, tally)
    if table := files.absolute(status) if status else f"{output}.status.csv" if failures else None:
        files.write(table, csv_bytes(rows))
    elif overwrite:
        files.remove(f"{output}.status.csv")  # it told of the output that was replaced
    pictures = {}
    if preview:
        folder = previews.folder_of(output)
        count = previews.write_previews(folder, whole.seen(job.areas), detector.classes)
        pictures = {"preview": folder, "pictures": count}
    files.remove(files.work_folder(output))
    summary = {
        "output": output,
        "model": checksum,
        "device": "workers" if execution.beam else detector.device,
        "images": len(job.names),
        "failed": len(failures),
        "failures": dict(list(failures.items())[:20]),
        "status_table": table,
        **pictures,
        "megapixels": round(sum(tally.pixels.values()) / 1e6, 1),
        "detections": sum(tally.by_class.values()),
        "classes": tally.by_class,
        "threshold": detector.threshold(settings),
        "stages": stage_table(detector.manifest, np.array(tally.counts)) if tally.counts else [],
        "batches": len(pieces),
        "reused_batches": reused,
        "seconds": round(time.perf_counter() - start, 2),
    }
    if job.areas:
        summary["areas"] = [
            {"area": n, "count": c} for n, c in zip(job.areas.names, tally.by_area, strict=True)
        ]
    return summary
