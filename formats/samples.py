"""Mined samples on disk: a folder with samples.json and samples.parquet."""

from dataclasses import dataclass

import numpy as np

from skysift.formats import files
from skysift.formats.store import read_summary, read_table
from skysift.geometry.resampling import resample
from skysift.schemas import tables
from skysift.schemas.errors import InputError
from skysift.schemas.manifest import Manifest
from skysift.schemas.values import Array, Rect, Rows

PATCH_CONTEXT = 1.5
"""A sample's pixels cover this many times the last net's square, to leave room to turn it."""
TABLE_FILE = "samples.parquet"


def patch_side(manifest: Manifest) -> int:
    return round(manifest.nets[-1].size * PATCH_CONTEXT)


def patch_kind(manifest: Manifest) -> dict[str, object]:
    """All but the side must agree for one model's samples to mean the same to another."""
    imagery = manifest.imagery
    return {"side": patch_side(manifest), "bands": list(imagery.bands), "dtype": imagery.dtype}


@dataclass
class Samples(Rows):
    pixels: Array
    """(N, side, side, bands) bytes."""
    scores: Array
    """Log-odds."""
    background: Array

    @classmethod
    def load(cls, path: files.Location, manifest: Manifest) -> "Samples":
        folder = files.absolute(path)
        summary = read_summary(folder, tables.SAMPLES_FILE, tables.SAMPLES_FORMAT)
        patch, side = summary.get("patch"), patch_side(manifest)
        if not isinstance(patch, dict) or patch | {"side": side} != patch_kind(manifest):
            raise InputError(
                f"{folder} was mined for another kind of model: its patches are "
                f"{patch}, and this one needs {patch_kind(manifest)}."
            )
        table = read_table(f"{folder}/{TABLE_FILE}", ["pixels", "score", "background"])
        stored, bands = patch["side"], len(manifest.imagery.bands)
        pixels = np.empty((len(table), side, side, bands), np.uint8)
        whole, wanted = Rect(0, 0, stored, stored), Rect(0, 0, side, side)
        for row, data in enumerate(table["pixels"].to_pylist()):
            own = np.frombuffer(data, np.uint8).reshape(stored, stored, bands)
            pixels[row] = resample(own, whole, wanted, (side / stored,) * 2)
        return cls(pixels, table["score"].to_numpy(), table["background"].to_numpy())
