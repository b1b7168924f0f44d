"""From scanned batches to results: duplicates suppressed across tiles, and each given its file."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import shapely
from pydantic import TypeAdapter

from skysift.formats import files, mosaics
from skysift.formats.results import Layout, Result, write_results
from skysift.formats.working import View
from skysift.pipelines.areas import Areas
from skysift.pipelines.jobs import Counts
from skysift.pipelines.scanning import Scanned
from skysift.runtime.detector import merge
from skysift.schemas import limits
from skysift.schemas.values import Detections, Source


@dataclass
class Tally:
    """What an output holds, and what it took."""

    pixels: dict[str, float] = field(default_factory=dict)
    failures: dict[str, str] = field(default_factory=dict)
    by_image: dict[str, int] = field(default_factory=dict)
    by_class: dict[str, int] = field(default_factory=dict)
    by_area: list[int] = field(default_factory=list)
    counts: list[list[float]] = field(default_factory=list)

    def add(self, other: "Tally") -> None:
        self.failures |= other.failures
        for name in ("pixels", "by_image", "by_class"):
            own = getattr(self, name)
            for key, value in getattr(other, name).items():
                own[key] = own.get(key, 0) + value
        for name in ("by_area", "counts"):
            if theirs := getattr(other, name):
                setattr(self, name, np.add(getattr(self, name) or 0, theirs).tolist())


@dataclass
class Assembly:
    """A run of sources, and the files of scanned batches that hold exactly their tiles."""

    layout: Layout
    overlap: float
    views: dict[int, View]
    scanned: list[str]

    def _by_source(self, tally: Tally) -> Iterator[tuple[int, list[Detections]]]:
        """Tiles were planned source by source, so only one source is in memory at a time."""
        numbers = iter(self.views)
        number = next(numbers)
        parts: list[Detections] = []
        for path in self.scanned:
            batch = Scanned.load(path)
            tally.add(Tally(batch.pixels, batch.failures, counts=batch.counts))
            for source, found in zip(batch.sources, batch.found, strict=True):
                while number != source:
                    yield number, parts
                    number, parts = next(numbers), []
                parts.append(found)
        yield number, parts
        yield from ((number, []) for number in numbers)

    def results(self, areas: Areas | None, tally: Tally) -> Iterator[tuple[int, Result]]:
        """Each file's detections, with the number of its source. Fills `tally` as it goes."""
        classes = Counter[int]()
        by_area = np.zeros(len(areas.names) if areas else 0, np.int64)
        for number, parts in self._by_source(tally):
            found = merge(self.views[number], parts, self.overlap)[0]
            for image, rows, boxes in mosaics.share_out(self.views[number].source, found.boxes):
                own = Detections(boxes, found.scores[rows], found.labels[rows])
                own = areas.keep(image, own, by_area) if areas else own
                tally.by_image[image.name] = len(own)
                classes.update(own.labels.tolist())
                # COCO lists the images that were looked at, and a failed one is not empty.
                if len(own) or image.name not in tally.failures:
                    yield number, (image, own)
        tally.by_class = {name: classes[label] for label, name in enumerate(self.layout.classes)}
        tally.by_area = by_area.tolist()

    def write(self, path: str, areas: Areas | None, near: str | None = None) -> Tally:
        tally = Tally()
        write_results(path, self.layout, (each for _, each in self.results(areas, tally)), near)
        return tally

    def seen(self, areas: Areas | None) -> Iterator[tuple[View, Detections]]:
        """Each file's detections, with a view of that file alone."""
        for number, (image, found) in self.results(areas, Tally()):
            view = self.views[number]
            alone = len(view.source.files) == 1
            yield view if alone else View.of(Source.of(image), view.imagery, view.bands), found


@dataclass
class PartitionPlan:
    assembly: Assembly
    output: str
    tally: str
    area_names: list[str] | None = None
    area_shapes: dict[str, tuple[list[int], list[str]]] = field(default_factory=dict)


PARTITION = TypeAdapter(PartitionPlan)


def plan_partition(assembly: Assembly, areas: Areas | None, output: str, tally: str) -> bytes:
    plan = PartitionPlan(assembly, output, tally)
    if areas:
        own = areas.only(
            [part.image for view in assembly.views.values() for part in view.source.files]
        )
        plan.area_names = own.names
        plan.area_shapes = {
            k: (r.tolist(), shapely.to_wkb(s, hex=True).tolist()) for k, (r, s) in own.on.items()
        }
    return PARTITION.dump_json(plan)


def write_partition(path: str) -> Counts:
    """On a worker: one file of a partitioned output, and then its tally."""
    plan = PARTITION.validate_json(files.read(path, limits.LABEL_FILE_BYTES))
    areas = None
    if plan.area_names is not None:
        on = {
            k: (np.array(r, np.int64), shapely.from_wkb(s))
            for k, (r, s) in plan.area_shapes.items()
        }
        areas = Areas(plan.area_names, on)
    tally = plan.assembly.write(plan.output, areas)
    files.write(plan.tally, json.dumps(vars(tally)).encode())
    return {"detections": sum(tally.by_class.values())}


def partitions(spans: Sequence[tuple[int, int]], size: int) -> Iterator[slice]:
    """Runs of about `size` batches, given their first and last sources, that split no source."""
    start = 0
    for i in range(1, len(spans)):
        if i - start >= size and spans[i][0] != spans[i - 1][1]:
            yield slice(start, i)
            start = i
    yield slice(start, len(spans))


def status_rows(names: Sequence[str], views: Sequence[View], tally: Tally) -> list[dict[str, Any]]:
    images = {part.image.name: part.image for view in views for part in view.source.files}
    rows = []
    for name in names:
        pixels = tally.pixels.get(name, 0)
        resolution = images[name].resolution if name in images else None
        failed = name in tally.failures
        rows.append(
            {
                "image_path": name,
                "status": ("incomplete" if pixels else "failed") if failed else "ok",
                "scanned_pixels": round(pixels),
                "scanned_km2": round(pixels * resolution[0] * resolution[1] / 1e6, 6)
                if resolution
                else None,
                "detections": None if failed and not pixels else tally.by_image.get(name, 0),
                "error": tally.failures.get(name),
            }
        )
    return rows
