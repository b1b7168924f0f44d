"""`skysift serve`."""

from typing import Annotated

from typer import Option

from skysift.cli import console, options


def serve(
    model: options.Model,
    host: Annotated[
        str, Option(help="There is no login: keep to loopback or a proxy.")
    ] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535)] = 8000,
    max_megabytes: Annotated[float, Option(min=0, help="Of one upload; more gives 413.")] = 64,
    max_megapixels: Annotated[float, Option(min=0, help="Of one image; more gives 413.")] = 100,
    max_waiting: Annotated[int, Option(min=0, help="Requests in the queue; more gives 503.")] = 32,
    device: options.Device = "auto",
) -> None:
    """Detect over HTTP: post an image, get its objects."""
    console.require("serve", "serve")
    import uvicorn

    from skysift.cli.server import Limits, create_app
    from skysift.runtime import Detector

    detector = Detector.load(model, device)
    limits = Limits(int(max_megabytes * 2**20), int(max_megapixels * 1e6), max_waiting)
    console.say(f"Serving {model} on the {detector.device}.")
    uvicorn.run(create_app(detector, limits), host=host, port=port, access_log=False)
