"""skysift's steps as `PTransform`s, for pipelines of your own."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import apache_beam as beam
import numpy as np

from skysift.formats import files
from skysift.formats.results import Layout
from skysift.pipelines import ingest
from skysift.pipelines.inputs import Data, read_labelled
from skysift.pipelines.jobs import in_threads, shared_detector
from skysift.pipelines.mine import Finds, Mining
from skysift.pipelines.runners import Threaded
from skysift.pipelines.watch import detect_file
from skysift.runtime.detector import Settings
from skysift.runtime.model import Model
from skysift.schemas.errors import SkysiftError, first_line
from skysift.schemas.tables import STORE_FILE
from skysift.schemas.values import Device, no_progress


class Detect(beam.PTransform):  # type: ignore[misc]
    """From image paths to one dict an image: `path`, `error` and `detections`.

    Each file is taken alone. `detections` are dicts with the columns of the CSV. For a file that
    cannot be used, `error` says why and `detections` is None. `threads` above 1 fills the cores of
    a local runner, and is for batch pipelines in the global window.
    """

    def __init__(
        self,
        model: files.Location,
        settings: Settings | None = None,
        device: Device = "auto",
        threads: int = 1,
    ) -> None:
        super().__init__()
        self.model, self.checksum = files.absolute(model), Model.load(model).checksum
        self.settings, self.device, self.threads = settings or Settings(), device, threads

    def detect(self, path: files.Location) -> dict[str, Any]:
        detector = shared_detector(self.model, self.checksum, self.device)
        try:
            image, found = detect_file(detector, files.absolute(path), self.settings)
        except (SkysiftError, OSError) as error:
            return {"path": path, "error": first_line(error), "detections": None}
        table = Layout(".csv", detector.classes, self.checksum, image.crs).table([(image, found)])
        return {"path": path, "error": None, "detections": table.to_pylist()}

    def expand(self, paths: Any) -> Any:
        return paths | "Detect" >> beam.ParDo(Threaded(self.detect, self.threads))


class Ingest(beam.PTransform):  # type: ignore[misc]
    """Writes a new store, and gives its summary. Apply it to the pipeline itself."""

    def __init__(self, data: Data, store: files.Location, threads: int = 1) -> None:
        super().__init__()
        self.data, self.store, self.threads = data, files.absolute(store), threads

    def expand(self, pipeline: Any) -> Any:
        store = self.store
        files.check_output(store, False, STORE_FILE)
        labelled, plans = read_labelled(self.data, no_progress), files.work_folder(store)
        pieces, _ = ingest.plan_store(labelled, store, plans)

        def finish(scenes: int) -> dict[str, Any]:
            files.remove(plans)
            return ingest.finish_store(labelled, store, scenes, store)

        return (
            pipeline
            | "Plans" >> beam.Create(pieces.values())
            | "Scenes" >> beam.ParDo(Threaded(ingest.WriteScenes(store), self.threads))
            | "Counts" >> beam.Map(lambda counts: counts["scenes"])
            | "Total" >> beam.CombineGlobally(sum)
            | "Finish" >> beam.Map(finish)
        )


class Mine(beam.PTransform):  # type: ignore[misc]
    """Gives the samples that `skysift mine` would, as dicts. Apply it to the pipeline itself.

    Only each sample's place and time cross the shuffle; its pixels are cut afterwards.
    """

    def __init__(self, mining: Mining, threads: int = 1) -> None:
        super().__init__()
        self.mining, self.threads = mining, threads

    def expand(self, pipeline: Any) -> Any:
        mining = self.mining.piloted()[0]

        def earliest(shards: list[Finds]) -> Iterator[Finds]:
            search: Mining | None = mining
            while search:
                times = np.concatenate([finds.found.times for finds in shards])
                kept = search.earliest(times, [row for finds in shards for row in finds.features])
                unfinished = sum(finds.counts["unfinished_shards"] for finds in shards)
                # A graph cannot loop, so a horizon that fell short is raised on this one worker.
                if search := search.further(len(kept), unfinished):
                    shards = list(in_threads(search.search, [finds.shard for finds in shards]))
            for finds in shards:
                yield replace(
                    finds, found=finds.found[np.isin(finds.found.times, kept)], features=[]
                )

        return (
            pipeline
            | "Shards" >> beam.Create(mining.shards())
            | "Search" >> beam.ParDo(Threaded(mining.search, self.threads))
            | "Gather" >> beam.combiners.ToList()
            | "Earliest" >> beam.FlatMap(earliest)
            | "Spread" >> beam.Reshuffle()
            | "Cut" >> beam.FlatMap(lambda finds: mining.cut(finds).to_pylist())
        )
