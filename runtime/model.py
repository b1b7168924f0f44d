"""A model folder, read and checked."""

import hashlib
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from pydantic import ValidationError

from skysift.formats import files
from skysift.formats.text import read_json
from skysift.schemas import limits
from skysift.schemas.errors import ModelError, SkysiftError
from skysift.schemas.manifest import (
    DEVICE_GRAPHS,
    MANIFEST_FILE,
    MODEL_FORMAT,
    TRAINING_FILE,
    Manifest,
)


def read_manifest(folder: str) -> Manifest:
    if not files.exists(path := f"{folder}/{MANIFEST_FILE}"):
        cause = f"it has no {MANIFEST_FILE}" if files.exists(folder) else "it does not exist"
        raise ModelError(f"{folder} is not a model: {cause}.")
    try:
        document = read_json(path, limits.SMALL_FILE_BYTES)
    except SkysiftError as error:
        raise ModelError(f"The model is damaged: {error}") from error
    version = document.get("format_version") if isinstance(document, dict) else None
    if version != MODEL_FORMAT:
        raise ModelError(
            f"{folder} has format version {version}; this skysift reads {MODEL_FORMAT}."
        )
    try:
        return Manifest.model_validate(document)
    except ValidationError as error:
        first = error.errors()[0]
        where = ".".join(map(str, first["loc"]))
        raise ModelError(f"{path} is damaged: {where}: {first['msg']}.") from error


def read_checked(folder: str, manifest: Manifest, name: str) -> bytes:
    if not files.exists(path := f"{folder}/{name}"):
        raise ModelError(f"The model is damaged: {path} is missing.")
    data = files.read(path, limits.DECODED_BYTES)
    if hashlib.sha256(data).hexdigest() != manifest.checksums.get(name):
        raise ModelError(f"The model is damaged: {path} does not match its checksum.")
    return data


@dataclass(frozen=True)
class Model:
    manifest: Manifest
    graphs: dict[str, bytes]
    """By file name."""

    @classmethod
    def load(cls, path: files.Location) -> "Model":
        folder = files.absolute(path)
        manifest = read_manifest(folder)
        if not manifest.stages:
            raise ModelError(f"The model is damaged: {folder} has no stages.")
        names = [stage.file for stage in manifest.stages] + [f"{g}.onnx" for g in DEVICE_GRAPHS]
        names += [s.integer_file for s in manifest.stages if s.integer_file in manifest.checksums]
        return cls(manifest, {name: read_checked(folder, manifest, name) for name in names})

    @cached_property
    def checksum(self) -> str:
        """Names the model in results. The manifest holds the checksums of all its other files."""
        return hashlib.sha256(self.manifest.model_dump_json().encode()).hexdigest()[:16]

    def describe(self) -> dict[str, Any]:
        """What a user wants to know of it, as plain data."""
        manifest = self.manifest
        imagery = manifest.imagery
        return {
            "checksum": self.checksum,
            "format_version": manifest.format_version,
            "preset": manifest.preset,
            "classes": list(manifest.classes),
            "bands": list(imagery.bands),
            "dtype": imagery.dtype,
            "resolution": imagery.resolution,
            "scale": imagery.scale,
            "levels": manifest.scan.levels,
            "object_pixels": round(manifest.object_size / imagery.scale, 1),
            "threshold": manifest.threshold,
            "vote_limit": manifest.vote_limit,
            "stages": [
                {
                    "stage": number,
                    "net": manifest.nets[stage.net].name,
                    "reads": stage.reads,
                    "size": manifest.nets[stage.net].size,
                    "svms": len(stage.voters),
                    "may_reject": sum(v.reject_below is not None for v in stage.voters),
                    "may_accept": sum(v.accept_above is not None for v in stage.voters),
                    "multiply_adds": stage.multiply_adds,
                    "on_cpu": "int8" if stage.integer_file in self.graphs else "float32",
                }
                for number, stage in enumerate(manifest.stages, 1)
            ],
            "path": [
                {
                    "stage": number,
                    "svm": voter.svm,
                    "layer": (svm := manifest.svms[voter.svm]).layer,
                    "reads": f"{len(svm.maps)} maps" if svm.maps else f"{len(svm.inputs)} SVMs",
                    "weight": voter.weight,
                    "reject_below": voter.reject_below,
                    "accept_above": voter.accept_above,
                }
                for number, stage in enumerate(manifest.stages, 1)
                for voter in stage.voters
            ],
            "validation": [outcome.model_dump() for outcome in manifest.validation],
        }


def training_record(model: str) -> dict[str, Any]:
    """What `train` noted in a model's folder. A model runs without it."""
    path = f"{model}/{TRAINING_FILE}"
    return dict(read_json(path, limits.SMALL_FILE_BYTES)) if files.exists(path) else {}
