"""Beam pipelines on a named runner: in this process, on Dask, or on Dataflow."""

import logging
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from typing import Any

import apache_beam as beam
from apache_beam.metrics import Metrics
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.runners.portability.fn_api_runner import FnApiRunner
from apache_beam.transforms.window import GlobalWindows

from skysift.formats import files
from skysift.pipelines.jobs import Counts, JobStaged
from skysift.runtime.detector import cores
from skysift.schemas import errors
from skysift.schemas.errors import InputError, JobError, MissingExtraError, first_line

LOCAL_RUNNERS = ("", "direct", "fnapi", "bundlebaseddirect", "switchingdirect")


class Threaded(beam.DoFn):  # type: ignore[misc]
    """Maps a function with several elements in flight. The local runner alone uses one core."""

    def __init__(self, function: Callable[[Any], Any], threads: int = 1) -> None:
        self.function, self.threads = function, threads
        self.payer = os.environ.get(files.REQUESTER_PAYS)

    def start_bundle(self) -> None:
        if self.payer:
            os.environ[files.REQUESTER_PAYS] = self.payer
        self.pool = ThreadPoolExecutor(self.threads)
        self.running: set[Future[Any]] = set()

    def _finished(self, in_flight: int) -> Iterator[Any]:
        while len(self.running) > in_flight:
            done, self.running = wait(self.running, return_when=FIRST_COMPLETED)
            yield from (future.result() for future in done)

    def process(self, element: Any) -> Iterator[Any]:
        if self.threads == 1:
            yield self.function(element)
        else:
            self.running.add(self.pool.submit(self.function, element))
            yield from self._finished(self.threads - 1)

    def finish_bundle(self) -> Iterator[Any]:
        yield from map(GlobalWindows.windowed_value, self._finished(0))
        self.pool.shutdown()


def count(counts: Counts) -> Counts:
    for name, value in counts.items():
        Metrics.counter("skysift", name).inc(value)
    return counts


class Launch:
    """A pipeline on the runner that Beam's arguments name."""

    def __init__(
        self, arguments: Sequence[str], paths: Sequence[str], streaming: bool = False
    ) -> None:
        """`paths` are what workers must reach."""
        logging.getLogger("apache_beam").setLevel(logging.ERROR)
        given = PipelineOptions(list(arguments)).get_all_options(drop_default=True)
        self.runner = str(given.get("runner", "")).rpartition(".")[2].lower().removesuffix("runner")
        self.local = self.runner in LOCAL_RUNNERS
        self.staged_only = bool(given.get("template_location") or given.get("dry_run"))
        defaults = ["--no_save_main_session"] + ["--streaming"] * (streaming and not self.local)
        runner = None
        if streaming and (self.runner == "dask" or given.get("direct_num_workers", 1) != 1):
            raise InputError("--watch runs locally with one worker, or on Dataflow.")
        if self.local:
            runner = FnApiRunner()  # Beam's default would try to download Prism
        elif self.runner == "dask":
            try:
                from apache_beam.runners.dask.dask_runner import DaskRunner
            except ImportError as error:
                raise MissingExtraError.needing("The Dask runner", "dask") from error
            runner = DaskRunner()
            if "--dask_npartitions" not in " ".join(arguments):
                defaults.append("--dask_partition_size=1")
        unreachable = [path for path in paths if not files.is_remote(path)]
        if self.runner == "dataflow" and unreachable and not self.staged_only:
            raise InputError(f"Dataflow's workers cannot reach {unreachable[0]}; use gs:// paths.")
        try:
            self.pipeline = beam.Pipeline(runner, PipelineOptions([*defaults, *arguments]))
        except (ValueError, ImportError) as error:
            raise InputError(
                f"Beam refuses its arguments: {' '.join(str(error).split())}"
            ) from error

    def run(self) -> None:
        try:
            result = self.pipeline.run()
            if not self.staged_only:
                result.wait_until_finish()
        except Exception as error:  # runners wrap a worker's error, each in its own way
            cause: BaseException | None = error
            while cause and not isinstance(cause, errors.SkysiftError | OSError):
                cause = cause.__cause__ or cause.__context__
            message = first_line(cause or error).partition(" [while running")[0]
            raise JobError(message if cause else f"The job failed: {message}") from error
        if self.staged_only:
            raise JobStaged


def run_batch(
    step: str,
    work: Callable[[Any], Counts],
    pieces: list[Any],
    arguments: Sequence[str],
    paths: Sequence[str],
) -> None:
    """One straight line of transforms: the Dask runner silently drops all branches but one."""
    launch = Launch(arguments, paths)
    # The reshuffle that Create adds is what lets Dataflow spread the pieces over its workers.
    references = launch.pipeline | "References" >> beam.Create(pieces, launch.runner != "dask")
    _ = (
        references
        | step >> beam.ParDo(Threaded(work, cores() if launch.local else 1))
        | "Count" >> beam.Map(count)
    )
    launch.run()
