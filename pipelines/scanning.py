"""Detection as pieces of work: planning tiles, and scanning a batch of them into a file."""

import json
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import shapely
from pydantic import TypeAdapter

from skysift.formats import files
from skysift.formats.working import View
from skysift.geometry import boxes, tiles
from skysift.geometry.tiles import Tile
from skysift.pipelines.jobs import Counts, packed, shared_detector
from skysift.runtime.detector import Detector, Settings
from skysift.schemas import limits
from skysift.schemas.errors import JobError, SkysiftError, first_line
from skysift.schemas.manifest import Scan
from skysift.schemas.tables import CORNERS
from skysift.schemas.values import Detections, Device, Part, Rect

BATCH_PIXELS = 128_000_000
BATCH_TASKS = 256
FEWEST_BATCHES = 16
"""A small job is cut finer, so that it still fills the cores."""
RETRY_WAITS = (0.2, 1.0)
HOPELESS = 20
"""So many tiles in a row that cannot be reached stop the job."""


@dataclass(frozen=True)
class Task:
    """One tile of one source. Its view holds only the files that the tile touches."""

    source: int
    view: View
    core: Rect

    @property
    def pixels(self) -> float:
        return self.core.width * self.core.height / (self.view.scale[0] * self.view.scale[1])


PLAN = TypeAdapter(list[Task])


def plan_tasks(number: int, view: View, scan: Scan, side: int, area: Any = None) -> Iterator[Task]:
    """`area` limits the scan: a shapely geometry in the source's pixels."""
    parts, halo = view.source.parts, tiles.halo(scan)
    tree = (
        shapely.STRtree(shapely.box(*np.array([p.rect for p in parts]).T))
        if len(parts) > 1
        else None
    )
    for core in view.cores(scan, side):
        if area is not None:
            # The windows of an object in the area, and of its rivals, may be centred outside it.
            wanted = area.intersection(shapely.box(*view.source_rect(core.grow(halo))))
            if wanted.is_empty:
                continue
            x0, y0, x1, y1 = (
                boxes.scaled(np.array(wanted.bounds), view.scale) + np.array([-1, -1, 1, 1]) * halo
            )
            cells = Rect(
                *(
                    int(edge // scan.cell) * scan.cell
                    for edge in (x0, y0, x1 + scan.cell, y1 + scan.cell)
                )
            )
            if (core := core.within(cells)).empty:
                continue
        if tree is None:
            yield Task(number, view, core)
        elif len(touched := tree.query(shapely.box(*view.source_rect(core.grow(halo))))):
            yield Task(number, view.with_parts([parts[i] for i in sorted(touched)]), core)


def batches(tasks: Sequence[Task]) -> Iterator[list[Task]]:
    most = min(BATCH_PIXELS, sum(task.pixels for task in tasks) / FEWEST_BATCHES)
    return packed(tasks, lambda task: max(task.pixels, most / BATCH_TASKS), most)


@dataclass
class Scanned:
    """What a batch gave."""

    found: list[Detections]
    """For each task, in working pixels and with duplicates."""
    sources: list[int]
    counts: list[list[float]]
    """By stage, as `Run.counts`."""
    pixels: dict[str, float] = field(default_factory=dict)
    """By image name, the source pixels with data that were scanned."""
    failures: dict[str, str] = field(default_factory=dict)

    def save(self, path: str) -> None:
        found = Detections.join(self.found)
        columns = dict(zip(CORNERS, found.boxes.T, strict=True))
        table = pa.table(columns | {"score": found.scores, "label": found.labels})
        header = vars(self) | {"found": list(map(len, self.found))}
        table = table.replace_schema_metadata({"header": json.dumps(header)})
        with files.staged(path) as scratch, pa.ipc.new_file(str(scratch), table.schema) as writer:
            writer.write_table(table)

    @classmethod
    def load(cls, path: str) -> "Scanned":
        table = pa.ipc.open_file(files.read(path, limits.DECODED_BYTES)).read_all()
        header = json.loads(table.schema.metadata[b"header"])
        *corners, scores, labels = (column.to_numpy() for column in table.columns)
        found, ends = (
            Detections(np.column_stack(corners), scores, labels),
            np.cumsum(header["found"]),
        )
        parts = [found[end - count : end] for count, end in zip(header["found"], ends, strict=True)]
        return cls(**header | {"found": parts})


class _Streak(threading.local):
    unreachable = 0


_streak = _Streak()


def _read(view: View, core: Rect, halo: int) -> Tile:
    """Retries a fault that may pass. Damage to a local file will not."""
    remote = files.is_remote(view.source.parts[0].image.path)
    for wait in (*RETRY_WAITS, None):
        try:
            tile = view.tile(core, halo)
        except Exception as error:  # each bucket's client has exceptions of its own
            if not remote and (isinstance(error, SkysiftError) or not isinstance(error, OSError)):
                raise
            if wait is not None:
                time.sleep(wait)
                continue
            _streak.unreachable += 1
            if _streak.unreachable >= HOPELESS:
                _streak.unreachable = 0
                raise JobError(
                    f"Stopped: {HOPELESS} reads in a row failed, the last: {first_line(error)} "
                    "Mend that and run the same command again."
                ) from error
            raise OSError(first_line(error)) from error
        break
    _streak.unreachable = 0
    return tile


def _tile(task: Task, halo: int, failures: dict[str, str]) -> tuple[Tile, Sequence[Part]] | None:
    """The task's tile and the files in it, without those that cannot be read."""

    def attempt(parts: Sequence[Part]) -> Tile | None:
        try:
            return _read(task.view.with_parts(parts), task.core, halo)
        except JobError:
            raise
        except (SkysiftError, OSError) as error:
            if len(parts) == 1:
                failures[parts[0].image.name] = first_line(error)
            return None

    parts: Sequence[Part] = task.view.source.parts
    if (tile := attempt(parts)) is None and len(parts) > 1:
        sound = [part for part in parts if attempt([part])]
        tile = attempt(sound) if sound else None
        if sound and tile is None:
            failures |= {part.image.name: f"{part.image.path} could not be read." for part in sound}
        parts = sound
    return None if tile is None else (tile, task.view.with_parts(parts).source.files)


def _pixels_scanned(task: Task, tile: Tile, part: Part) -> float:
    own = boxes.scaled(np.array(part.rect), task.view.scale)
    shared = np.minimum(own[2:], task.core[2:]) - np.maximum(own[:2], task.core[:2])
    share = 1.0
    if tile.valid is not None:
        rect = Rect(*map(int, own)).within(task.core).shift(-tile.rect.x0, -tile.rect.y0)
        share = (
            0
            if rect.empty
            else np.count_nonzero(tile.valid[rect.slices]) / (rect.width * rect.height)
        )
    return float(np.maximum(shared, 0).prod() * share / (task.view.scale[0] * task.view.scale[1]))


def scan_tasks(detector: Detector, tasks: Sequence[Task], settings: Settings) -> Scanned:
    """A file that cannot be read is carried as data: raising would cost the rest of the job."""
    result = Scanned([Detections.none() for _ in tasks], [task.source for task in tasks], [])
    halo, read = tiles.halo(detector.manifest.scan), []

    def stream() -> Iterable[Tile]:
        for number, task in enumerate(tasks):
            if loaded := _tile(task, halo, result.failures):
                tile, parts = loaded
                for part in parts:
                    name = part.image.name
                    result.pixels[name] = result.pixels.get(name, 0) + _pixels_scanned(
                        task, tile, part
                    )
                if tile.valid is None or tile.valid.any():
                    read.append(number)
                    yield tile
                del tile, loaded

    found, counts = detector.scan(stream(), settings)
    for number, detections in zip(read, found, strict=True):
        result.found[number] = detections
    result.counts = counts.tolist()
    return result


@dataclass(frozen=True)
class ScanBatch:
    """A plan's path to the file of what its tiles gave."""

    model: str
    checksum: str
    device: Device
    settings: Settings

    @staticmethod
    def result_of(plan: str) -> str:
        work, stem = files.parent(files.parent(plan)), files.without_suffix(files.name(plan))
        return f"{work}/scanned/{stem}.arrow"

    def __call__(self, plan: str) -> Counts:
        tasks = PLAN.validate_json(files.read(plan, limits.LABEL_FILE_BYTES))
        detector = shared_detector(self.model, self.checksum, self.device)
        scanned = scan_tasks(detector, tasks, self.settings)
        scanned.save(self.result_of(plan))
        return {
            "tiles": len(tasks),
            "megapixels": round(sum(scanned.pixels.values()) / 1e6),
            "candidates": sum(map(len, scanned.found)),
            "failures": len(scanned.failures),
        }
