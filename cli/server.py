"""The HTTP server. An upload is only ever bytes in memory: it has no path or file beside it."""

import asyncio
import json
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Annotated, Any, Literal

import prometheus_client as prometheus
from fastapi import FastAPI, HTTPException, Query, Request, Response
from starlette.requests import ClientDisconnect

from skysift.cli.options import listed
from skysift.formats.georeference import WGS84
from skysift.formats.probe import probe
from skysift.formats.results import Layout, outlines
from skysift.runtime.detector import Detector, Settings, cores
from skysift.schemas.errors import InputError, LimitError
from skysift.schemas.values import Source

Format = Literal["auto", "geojson", "boxes"]
UPLOAD_SECONDS = 60
"""A client that sends slowly holds a place in the queue for no longer."""
BODY = {
    "requestBody": {
        "required": True,
        "description": "A JPEG, PNG, TIFF, JPEG 2000, WebP or BMP file.",
        "content": {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}},
    }
}
REFUSALS: dict[int | str, dict[str, Any]] = {
    400: {"description": "Not an image that this model can use"},
    408: {"description": "The upload took too long"},
    413: {"description": "Too many bytes or pixels"},
    503: {"description": "Too many requests are waiting"},
}


@dataclass(frozen=True)
class Limits:
    upload_bytes: int = 64 << 20
    pixels: int = 100_000_000
    waiting: int = 32


def answer(
    detector: Detector, data: bytes, settings: Settings, form: Format, most: int
) -> dict[str, Any]:
    image = probe("The upload", "upload", data, settings.resolution)
    if image.width * image.height * max(1, len(image.bands) / 4) > most:
        raise LimitError(
            f"The upload is {image.width}×{image.height}; the limit is {most:,} pixels."
        )
    if form == "geojson" and not image.crs:
        raise InputError("GeoJSON needs a georeferenced image; ask for format=boxes.")
    view = detector.view(Source.of(image), settings)
    if view.rect.width * view.rect.height > most:
        raise LimitError(
            f"At the model's resolution the upload is over the limit of {most:,} pixels."
        )
    found = detector.detect_view(view, settings, data)
    layout = Layout(".csv", detector.classes, detector.model.checksum, image.crs)
    rows = layout.table([(image, found)]).drop_columns(["image_path", "model"]).to_pylist()
    if form == "boxes" or not image.crs:
        return {
            "model": layout.model,
            "width": image.width,
            "height": image.height,
            "detections": rows,
        }
    features = [
        {"type": "Feature", "geometry": shape.__geo_interface__, "properties": row}
        for shape, row in zip(outlines(image, found.boxes, WGS84), rows, strict=True)
    ]
    return {"type": "FeatureCollection", "model": layout.model, "features": features}


async def _body(request: Request, most: int) -> bytes:
    too_large = HTTPException(413, f"An upload may have at most {most:,} bytes.")
    if int(request.headers.get("content-length", 0)) > most:
        raise too_large
    if request.headers.get("content-type", "").startswith("multipart/"):
        raise HTTPException(400, "Send the image itself as the body, as curl --data-binary does.")
    chunks, size = [], 0
    try:
        async with asyncio.timeout(UPLOAD_SECONDS):
            async for chunk in request.stream():
                if (size := size + len(chunk)) > most:
                    raise too_large
                chunks.append(chunk)
    except (TimeoutError, ClientDisconnect) as error:
        raise HTTPException(408, "The upload did not finish.") from error
    return b"".join(chunks)


def create_app(detector: Detector, limits: Limits) -> FastAPI:
    # FastAPI's own documentation pages load their scripts from another host.
    app = FastAPI(title="skysift", docs_url=None, redoc_url=None)
    pool, registry = ThreadPoolExecutor(cores()), prometheus.CollectorRegistry()
    prometheus.ProcessCollector(registry=registry)
    requests = prometheus.Counter(
        "skysift_requests", "Detection requests", ["status"], registry=registry
    )
    seconds = prometheus.Histogram("skysift_request_seconds", "Time to answer", registry=registry)
    busy = prometheus.Gauge("skysift_requests_in_flight", "Waiting or running", registry=registry)
    in_flight = 0
    busy.set_function(lambda: in_flight)
    detector.warm_up()

    @contextmanager
    def admitted() -> Iterator[None]:
        nonlocal in_flight
        start, status = time.perf_counter(), 500
        in_flight += 1
        try:
            if in_flight > limits.waiting + cores():
                raise HTTPException(503, "Too many requests are waiting.", {"Retry-After": "1"})
            yield
            status = 200
            seconds.observe(time.perf_counter() - start)
        except HTTPException as error:
            status = error.status_code
            raise
        except InputError as error:
            status = 413 if isinstance(error, LimitError) else 400
            raise HTTPException(status, str(error)) from error
        finally:
            in_flight -= 1
            requests.labels(status).inc()

    @app.post("/detect", openapi_extra=BODY, responses=REFUSALS)
    async def detect(
        request: Request,
        threshold: Annotated[float | None, Query(ge=0, le=1)] = None,
        resolution: Annotated[
            float | None, Query(ge=1e-4, le=1e6, description="Metres a pixel")
        ] = None,
        bands: Annotated[str | None, Query(description="As 3,2,1")] = None,
        form: Annotated[Format, Query(alias="format")] = "auto",
    ) -> Response:
        """The image's objects: as GeoJSON if it is georeferenced, or else as pixel boxes."""
        settings = Settings(threshold, bands=listed(bands), resolution=resolution)
        with admitted():
            data = await _body(request, limits.upload_bytes)
            result = await asyncio.wrap_future(
                pool.submit(answer, detector, data, settings, form, limits.pixels)
            )
        kind = "application/geo+json" if "features" in result else "application/json"
        return Response(json.dumps(result), media_type=kind)

    @app.get("/health")
    async def health() -> dict[str, str]:
        return {"status": "ok", "device": detector.device}

    @app.get("/model")
    async def model() -> dict[str, Any]:
        return detector.model.describe()

    @app.get("/metrics")
    async def metrics() -> Response:
        return Response(
            prometheus.generate_latest(registry), media_type=prometheus.CONTENT_TYPE_LATEST
        )

    return app
