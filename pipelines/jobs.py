"""Running a job: pieces of work, each of which leaves one file, on threads or on a Beam runner."""

import hashlib
import math
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

from skysift.formats import files
from skysift.runtime.detector import Detector, cores
from skysift.schemas.errors import JobError, ModelError
from skysift.schemas.values import Device, Progress, no_progress

Item = TypeVar("Item")
Value = TypeVar("Value")
Counts = dict[str, int]

SMALL_JOB = 10_000_000_000
"""Under so many source pixels, Beam's start-up would add a tenth or more to a local job."""


class JobStaged(Exception):
    """The Beam options asked for a job description and not for a run, so there is no result."""


@dataclass(frozen=True)
class Execution:
    """Where and how a job runs."""

    beam: tuple[str, ...] = ()
    """Beam's own arguments. With none, the job runs in this process on all its cores."""
    device: Device = "auto"
    progress: Progress = no_progress


def fingerprint(*parts: object) -> str:
    return hashlib.sha256("\0".join(map(str, parts)).encode()).hexdigest()[:24]


def packed(
    items: Iterable[Item], size: Callable[[Item], float], most: float
) -> Iterator[list[Item]]:
    """Runs of items whose sizes sum to at most `most`; an item that is larger stands alone."""
    run: list[Item] = []
    total = 0.0
    for item in items:
        if run and total + size(item) > most:
            yield run
            run, total = [], 0.0
        run.append(item)
        total += size(item)
    if run:
        yield run


def in_threads(
    function: Callable[[Item], Value], items: Sequence[Item], threads: int | None = None
) -> Iterator[Value]:
    """`map` on every core. An error, or Ctrl-C, cancels what has not begun."""
    pool = ThreadPoolExecutor(threads or cores())
    try:
        yield from pool.map(function, items)
    finally:
        pool.shutdown(cancel_futures=True)


_lock = threading.Lock()
_loaded: dict[tuple[str, str, Device], Detector] = {}


def shared_detector(model: str, checksum: str, device: Device) -> Detector:
    """One detector a process: a session cannot be pickled, and is slow to make for each bundle."""
    with _lock:
        if (key := (model, checksum, device)) not in _loaded:
            detector = Detector.load(model, device)
            if detector.model.checksum != checksum:
                raise ModelError(f"{model} was replaced while the job ran.")
            _loaded.clear()
            _loaded[key] = detector
        return _loaded[key]


@contextmanager
def _watching(step: str, folder: str, total: int, progress: Progress) -> Iterator[None]:
    """Show progress by counting the files in a folder, which works whoever writes them."""
    stop = threading.Event()

    def watch() -> None:
        while True:
            start = time.thread_time()
            try:
                progress(step, min(len(files.listing(folder)), total), total)
            except OSError:  # the job itself reports a folder that cannot be reached
                return
            if stop.wait(max(0.5, 200 * (time.thread_time() - start))):
                return

    (thread := threading.Thread(target=watch, daemon=True)).start()
    try:
        yield
    finally:
        stop.set()
        thread.join()
    progress(step, total, total)


def run_job(
    step: str,
    work: Callable[[Any], Counts],
    pieces: dict[str, Any],
    execution: Execution,
    *,
    reads: Sequence[str] = (),
    pixels: float = math.inf,
) -> int:
    """Do the pieces whose files are not there yet; return how many were.

    `pieces` maps each file, all in one folder, to the reference that `work` makes it from. `reads`
    are paths that workers must reach. A local job on few `pixels` is spared Beam's start-up.
    """
    if not pieces:
        return 0
    folder = files.parent(next(iter(pieces)))
    there = files.listing(folder)
    left = [piece for path, piece in pieces.items() if path not in there]
    with _watching(step, folder, len(pieces), execution.progress):
        if not left or (pixels < SMALL_JOB and not execution.beam):
            list(in_threads(work, left))
        else:
            from skysift.pipelines.runners import run_batch

            run_batch(step, work, left, execution.beam, [folder, *reads])
    if missing := pieces.keys() - files.listing(folder).keys():
        raise JobError(f"The runner ended with {len(missing)} pieces of work undone; run it again.")
    return len(pieces) - len(left)
