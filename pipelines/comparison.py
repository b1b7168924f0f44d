"""The same images on two devices."""

import time
from typing import Any

import numpy as np

from skysift.geometry.matching import UNMATCHED, match
from skysift.pipelines import scanning
from skysift.pipelines.detect import Scope, plan
from skysift.pipelines.inputs import Data
from skysift.pipelines.jobs import Execution, in_threads
from skysift.runtime.detector import Detector, Settings
from skysift.schemas.values import Array, Detections

SAME_BOX = 0.95
SAME_SCORE = 0.01
SAME_SHARE = 0.99
"""Rounding may tip a vote, so a few detections may differ."""


def compare(gpu: Detector, cpu: Detector, data: Data, execution: Execution) -> dict[str, Any]:
    settings = Settings()
    job = plan(cpu, data, settings, Scope("separate"), execution)
    batches = list(scanning.batches(job.tasks))

    def timed(detector: Detector) -> tuple[Detections, Array, float]:
        scanning.scan_tasks(detector, batches[0], settings)
        start = time.perf_counter()
        scanned = list(
            in_threads(lambda batch: scanning.scan_tasks(detector, batch, settings), batches)
        )
        seconds = time.perf_counter() - start
        parts: list[list[Detections]] = [[] for _ in job.views]
        for batch in scanned:
            for source, found in zip(batch.sources, batch.found, strict=True):
                parts[source].append(found)
        merged = [detector.merge(view, own) for view, own in zip(job.views, parts, strict=True)]
        found = Detections.join(merged)
        images = np.repeat(np.arange(len(merged)), list(map(len, merged)))
        return found, images * len(cpu.classes) + found.labels, seconds

    (ours, our_groups, gpu_seconds), (theirs, their_groups, cpu_seconds) = timed(gpu), timed(cpu)
    rows = match(
        ours.boxes, our_groups, theirs.boxes, their_groups, np.zeros(len(theirs), bool), (SAME_BOX,)
    )[0]
    paired = rows != UNMATCHED
    same = int((np.abs(ours.scores[paired] - theirs.scores[rows[paired]]) <= SAME_SCORE).sum())
    return {
        "images": len(job.views),
        "gpu_detections": len(ours),
        "cpu_detections": len(theirs),
        "same": same,
        "agree": same >= SAME_SHARE * max(len(ours), len(theirs)),
        "gpu_seconds": round(gpu_seconds, 3),
        "cpu_seconds": round(cpu_seconds, 3),
    }
