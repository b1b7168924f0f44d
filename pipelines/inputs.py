"""What the user gave, as images and labels: the one way in for every command."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from skysift.formats import files
from skysift.formats.discovery import find_images, is_store
from skysift.formats.labels.loading import Labelled, LabelOptions, load_labels
from skysift.formats.probe import probe
from skysift.pipelines.jobs import in_threads
from skysift.schemas.errors import InputError, SkysiftError, first_line
from skysift.schemas.values import Image, Progress

REMOTE_THREADS = 32


@dataclass(frozen=True)
class Data:
    paths: tuple[str, ...]
    """Files, folders, globs, list files, URLs, or one store."""
    labels: LabelOptions = LabelOptions()  # noqa: RUF009
    resolution: float | None = None

    @classmethod
    def of(cls, *paths: files.Location, resolution: float | None = None, **labels: Any) -> "Data":
        """`labels` are the fields of `LabelOptions`."""
        return cls(tuple(map(files.absolute, paths)), LabelOptions(**labels), resolution)

    @property
    def store(self) -> str | None:
        stores = [path for path in self.paths if is_store(path)]
        if stores and len(self.paths) > 1:
            raise InputError(f"{stores[0]} is a store, which must be the only data.")
        if stores and (self.labels != LabelOptions() or self.resolution):
            raise InputError(
                f"{stores[0]} is a store, so label options and --resolution go to ingest."
            )
        return stores[0] if stores else None


def probe_images(
    paths: Sequence[str], resolution: float | None, progress: Progress
) -> tuple[list[Image], dict[str, str]]:
    """The images that can be read and, by name, why each of the others cannot."""
    if resolution is not None and not 0 < resolution < 1e7:
        raise InputError("--resolution is metres a pixel, above 0.")
    names = list(find_images(paths).items())
    exists = files.quick_exists(path for path, _ in names)

    def attempt(entry: tuple[str, str]) -> Image | str:
        try:
            return probe(*entry, resolution=resolution, exists=exists)
        except SkysiftError as error:
            return str(error)
        except OSError as error:
            return f"{entry[0]} cannot be read: {first_line(error)}"

    remote = files.is_remote(names[0][0])
    results = in_threads(attempt, names, REMOTE_THREADS) if remote else map(attempt, names)
    images, failures = [], {}
    for done, ((_, name), result) in enumerate(zip(names, results, strict=True), 1):
        progress("Opening images", done, len(names))
        if isinstance(result, str):
            failures[name] = result
        else:
            images.append(result)
    return images, failures


def read_images(paths: Sequence[str], resolution: float | None, progress: Progress) -> list[Image]:
    """For jobs that would be wrong with an image missing."""
    images, failures = probe_images(paths, resolution, progress)
    if failures:
        raise InputError(next(iter(failures.values())))
    return images


def read_labelled(data: Data, progress: Progress) -> Labelled:
    return load_labels(read_images(data.paths, data.resolution, progress), data.labels)


def label_summary(labelled: Labelled, area_file: str) -> dict[str, Any]:
    notes = list(labelled.notes)
    if labelled.guessed_areas:
        notes.append(
            "The labels fill only part of a large raster, so only that part counts. Check it in "
            f"{area_file}; to count more or less, pass your own outline as --area."
        )
    return {
        "images": len(labelled.images),
        "objects": labelled.objects,
        "repairs": labelled.repairs,
        "notes": notes,
    }
