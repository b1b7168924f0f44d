"""Detection on files as they arrive: the plain parts of the unbounded job."""

import contextlib
import sys
import time
from dataclasses import dataclass, field

from skysift.formats import files
from skysift.formats.discovery import is_image
from skysift.formats.probe import probe
from skysift.formats.results import Layout, Result, write_results
from skysift.formats.working import TILE_SIDE
from skysift.pipelines.jobs import Counts, fingerprint, shared_detector
from skysift.pipelines.scanning import plan_tasks, scan_tasks
from skysift.runtime.detector import Detector, Settings
from skysift.schemas.errors import InputError, first_line
from skysift.schemas.values import Device, Source

LOCAL_PAUSE, REMOTE_PAUSE = 0.25, 1.0
IDLE_SHARE = 0.01
"""Of one core, for listing. A folder of very many files is listed less often."""
LONGEST_POLL = 10
PATIENCE = 5
"""Seconds for which a file that cannot be read may yet be a copy that has stalled."""


def detect_file(
    detector: Detector, path: str, settings: Settings, name: str | None = None
) -> Result:
    """One file alone, through the batch job's steps."""
    view = detector.view(Source.of(probe(path, name, resolution=settings.resolution)), settings)
    scanned = scan_tasks(
        detector, list(plan_tasks(0, view, detector.manifest.scan, TILE_SIDE)), settings
    )
    if scanned.failures:
        raise InputError(next(iter(scanned.failures.values())))
    return view.source.grid, detector.merge(view, scanned.found)


@dataclass(frozen=True)
class Arrivals:
    """Turns each image that arrives into its result file, once."""

    model: str
    checksum: str
    device: Device
    settings: Settings
    folders: tuple[str, ...]
    output: str
    kind: str | None
    """The results' suffix. None is GeoJSON for a georeferenced image and CSV for any other."""

    def name(self, path: str) -> str:
        """The path below its watched folder; with several, from that folder's own name on."""
        for folder in self.folders:
            if path.startswith(f"{folder}/"):
                return path.removeprefix(
                    f"{files.parent(folder) if len(self.folders) > 1 else folder}/"
                )
        return "/".join(
            part for part in path.rpartition("://")[2].split("/") if part not in ("", ".", "..")
        )

    @property
    def receipts(self) -> str:
        """One empty file for each image done. It lets the user take results away as they come."""
        return f"{self.output}/.skysift/done"

    def receipt(self, path: str, stamp: str) -> str:
        return f"{self.receipts}/{fingerprint(self.name(path), stamp)}"

    def __call__(self, path: str) -> Counts:
        """Never raises for a bad file: Dataflow would retry it for ever."""
        detector = shared_detector(self.model, self.checksum, self.device)
        name, scratch = self.name(path), f"{self.output}/.skysift"
        complaint = f"{self.output}/{name}.error.txt"
        try:
            stamp = files.stamp(path)
            if files.exists(receipt := self.receipt(path, stamp)):
                return {}
            image, found = detect_file(detector, path, self.settings, name)
            kind = self.kind or (".geojson" if image.crs else ".csv")
            layout = Layout.of(kind, [image], detector.classes, self.checksum)
            if files.stamp(path) != stamp:  # it is still being written, and will come round again
                return {}
        except Exception as error:
            with contextlib.suppress(OSError):
                if not files.is_remote(path) and time.time() - files.changed(path) < PATIENCE:
                    return {}
            files.write(complaint, f"{first_line(error)}\n".encode())
            print(f"{name}: {first_line(error)}", file=sys.stderr)
            return {"failures": 1}
        write_results(f"{self.output}/{name}{kind}", layout, [(image, found)], scratch)
        files.remove(complaint)
        files.write(receipt, b"")
        print(f"{name}: {len(found)} found", file=sys.stderr)
        return {"images": 1, "detections": len(found)}


@dataclass
class Poller:
    """Finds images that have stopped changing and have no result yet."""

    arrivals: Arrivals
    seen: dict[str, str] = field(default_factory=dict)
    settled: dict[str, str] = field(default_factory=dict)
    """By path, the stamp with which it was done or was last handed on."""
    retry: dict[str, float] = field(default_factory=dict)
    pause: float = 0

    def _ready(self) -> list[tuple[str, str]]:
        listed = {
            p: s for f in self.arrivals.folders for p, s in files.listing(f).items() if is_image(p)
        }
        now, ready = time.time(), []
        for path, stamp in listed.items():
            fresh = self.settled.get(path) != stamp and self.seen.get(path) == stamp
            if fresh or self.retry.get(path, now) < now:
                self.retry.pop(path, None)
                self.settled[path] = stamp
                # A file that failed while it was young is looked at once more, when it is not.
                if not files.exists(self.arrivals.receipt(path, stamp)) and (
                    fresh
                    or not files.exists(
                        f"{self.arrivals.output}/{self.arrivals.name(path)}.error.txt"
                    )
                ):
                    ready.append((path, f"{stamp}:{now}"))
                    if fresh and not files.is_remote(path):
                        self.retry[path] = now + PATIENCE + 1
        self.seen = listed
        self.settled = {path: stamp for path, stamp in self.settled.items() if path in listed}
        self.retry = {path: at for path, at in self.retry.items() if path in listed}
        return ready

    def poll(self) -> list[tuple[str, str]]:
        """Paths, each with a token that is new. It sleeps here: Beam's local runner would spin."""
        end = time.monotonic() + LONGEST_POLL
        remote = any(map(files.is_remote, self.arrivals.folders))
        while True:
            time.sleep(self.pause)
            start = time.thread_time()
            try:
                ready = self._ready()
            except OSError as error:
                print(
                    f"Listing failed, and will be tried again: {first_line(error)}", file=sys.stderr
                )
                ready = []
            self.pause = max(
                REMOTE_PAUSE if remote else LOCAL_PAUSE, (time.thread_time() - start) / IDLE_SHARE
            )
            if ready or time.monotonic() > end:
                return ready
