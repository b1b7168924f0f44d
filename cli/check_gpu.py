"""`skysift check-gpu`."""

from typer import Exit

from skysift.cli import console, options


def check_gpu(model: options.Model, inputs: options.Inputs, as_json: options.Json = False) -> None:
    """Scan images on the GPU and on the CPU, compare the detections, and time both."""
    from skysift.pipelines.comparison import compare
    from skysift.pipelines.inputs import Data
    from skysift.runtime import Detector

    gpu, cpu = Detector.load(model, "cuda"), Detector.load(model, "cpu", int8=False)
    with console.running((), "cuda") as execution:
        summary = compare(gpu, cpu, Data.of(*inputs), execution)
    console.report(summary, as_json, console.table([summary]))
    if not summary["agree"]:
        raise Exit(1)
