"""The unbounded Beam pipeline behind `detect --watch`."""

import json
from collections.abc import Iterator
from typing import Any

import apache_beam as beam
from apache_beam.io.watch import PollResult, Watch
from apache_beam.transforms.window import TimestampedValue
from apache_beam.utils.timestamp import Timestamp

from skysift.formats import files
from skysift.formats.discovery import is_image
from skysift.pipelines.jobs import Execution, in_threads, shared_detector
from skysift.pipelines.runners import Launch, Threaded, count
from skysift.pipelines.watch import Arrivals, Poller
from skysift.runtime.detector import Settings
from skysift.runtime.model import Model
from skysift.schemas.errors import InputError, MissingFileError

_pollers: dict[Arrivals, Poller] = {}
"""Beam may build the poll function afresh for each call."""


def _poll(arrivals: Arrivals, together: bool) -> Any:
    """`together` keeps what one poll finds in one element."""
    ready = _pollers.setdefault(arrivals, Poller(arrivals)).poll()
    groups = [ready] if together and ready else [[entry] for entry in ready]
    now = Timestamp.now()
    return PollResult.incomplete([TimestampedValue(json.dumps(group), now) for group in groups])


def paths_in(message: bytes) -> Iterator[list[str]]:
    """A Pub/Sub message is an image's URL, or a Cloud Storage notification of one."""
    text = message.decode(errors="replace").strip()
    if text.startswith("{"):
        try:
            text = "gs://{bucket}/{name}".format_map(json.loads(text))
        except (ValueError, KeyError):
            return
    if is_image(text) and files.is_remote(text):
        yield [text]


def is_subscription(path: str) -> bool:
    return path.startswith("projects/") and "/subscriptions/" in path


def watch(
    model: files.Location,
    sources: list[str],
    output: files.Location,
    kind: str | None = None,
    settings: Settings | None = None,
    execution: Execution | None = None,
) -> None:
    """Run until interrupted. `sources` are folders, prefixes, or a Pub/Sub subscription."""
    execution, model, output = (
        execution or Execution(),
        files.absolute(model),
        files.absolute(output),
    )
    subscription = sources[0] if len(sources) == 1 and is_subscription(sources[0]) else None
    folders = () if subscription else tuple(map(files.absolute, sources))
    for folder in folders:
        if not files.is_remote(folder) and not files.is_folder(folder):
            raise MissingFileError(f"--watch needs a folder, and {folder} is none.")
    if len(set(map(files.name, folders))) < len(folders):
        raise InputError("The watched folders need different names, which their results go under.")
    if files.exists(output) and not files.is_folder(output):
        raise InputError(f"With --watch the output is a folder, and {output} is a file.")
    checksum = Model.load(model).checksum
    arrivals = Arrivals(
        model, checksum, execution.device, settings or Settings(), folders, output, kind
    )
    launch = Launch(execution.beam, [model, output, *folders], streaming=True)
    if launch.local:
        if subscription:
            raise InputError("Pub/Sub is read on Dataflow only.")
        shared_detector(model, checksum, execution.device).warm_up()
    local = launch.local
    if subscription:
        messages = launch.pipeline | "Messages" >> beam.io.ReadFromPubSub(subscription=subscription)
        groups = messages | "Paths" >> beam.FlatMap(paths_in)
    else:
        groups = (
            launch.pipeline
            | "Start" >> beam.Create([""], reshuffle=False)
            | "Watch"
            >> Watch(lambda _: _poll(arrivals, local), 0, output_coder=beam.coders.StrUtf8Coder())
            | "Paths" >> beam.MapTuple(lambda _, group: [path for path, _ in json.loads(group)])
        )
    if not local:  # locally a shuffle would hold everything back until the stream ended
        groups |= "Spread" >> beam.Reshuffle()
    _ = (
        groups
        | "Scanning" >> beam.ParDo(Threaded(lambda paths: list(in_threads(arrivals, paths))))
        | "Count" >> beam.FlatMap(lambda results: map(count, results))
    )
    execution.progress("Watching", 0, 0)
    launch.run()
