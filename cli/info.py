"""`skysift info`."""

from typing import Annotated, Any

from typer import Argument

from skysift.cli import console, options


def _model(path: str) -> dict[str, Any]:
    from skysift.runtime.model import Model

    return Model.load(path).describe()


def _image(path: str) -> dict[str, Any]:
    from dataclasses import asdict

    from skysift.formats.georeference import crs_name
    from skysift.formats.probe import probe

    image = probe(path)
    shown = ("width", "height", "dtype", "bands", "codec", "orientation", "transform", "resolution")
    return {key: asdict(image)[key] for key in shown} | {"crs": image.crs and crs_name(image.crs)}


def _lines(summary: dict[str, Any]) -> list[str]:
    plain, tables = [], []
    for key, value in summary.items():
        title = key.replace("_", " ")
        if isinstance(value, list) and value and isinstance(value[0], dict):
            tables.append(f"\n{title}\n{console.table(value)}")
        elif isinstance(value, dict):
            plain.append(f"{title}: {', '.join(f'{k} {v}' for k, v in value.items()) or '-'}")
        elif isinstance(value, list | tuple):
            plain.append(f"{title}: {', '.join(map(str, value)) or '-'}")
        else:
            plain.append(f"{title}: {'-' if value is None else value}")
    return plain + tables


def info(
    path: Annotated[str, Argument(help="A model, a store, mined samples, or an image.")],
    as_json: options.Json = False,
) -> None:
    """Describe a model and its activation path, a store, samples, or an image."""
    from skysift.formats import files
    from skysift.formats.store import Store, read_summary
    from skysift.schemas import tables

    path = files.absolute(path)
    if not files.is_folder(path):
        summary = {"kind": "image"} | _image(path)
    elif files.exists(f"{path}/{tables.STORE_FILE}"):
        summary = {"kind": "store"} | Store(path).summary
    elif files.exists(f"{path}/{tables.SAMPLES_FILE}"):
        summary = {"kind": "samples"} | read_summary(
            path, tables.SAMPLES_FILE, tables.SAMPLES_FORMAT
        )
    else:
        summary = {"kind": "model"} | _model(path)
    console.report(summary, as_json, *_lines(summary))
