"""Finding the label files that belong to a set of images."""

from collections import defaultdict
from dataclasses import dataclass, field
from functools import cache

from skysift.formats import files
from skysift.formats.labels import lines
from skysift.formats.labels.layer import FRACTIONS, Layer, NotLabelsError
from skysift.formats.labels.reading import SUFFIXES, read_layer
from skysift.formats.labels.references import IMAGE_FOLDERS, LABEL_FOLDERS, ImageIndex
from skysift.schemas.errors import InputError, MissingFileError


@dataclass
class Found:
    beside: dict[int, list[Layer]] = field(default_factory=dict)
    """By image, the files named after it."""
    shared: list[Layer] = field(default_factory=list)
    """Files that say for themselves which images they cover."""
    background: set[int] = field(default_factory=set)
    """Images of a YOLO set that have no label file, which there means no objects."""
    strays: int = 0
    """Files named after images that were not given."""


def _parallel(folder: str) -> list[str]:
    """labels/train for images/train, and the like."""
    parts = folder.split("/")
    at = max((i for i, part in enumerate(parts) if part in IMAGE_FOLDERS), default=None)
    if at is None:
        return []
    return ["/".join([*parts[:at], name, *parts[at + 1 :]]) for name in LABEL_FOLDERS]


def _label_files(folders: set[str], deep: bool) -> list[str]:
    return [
        path
        for folder in sorted(folders)
        for path in files.listing(folder, deep)
        if files.suffix(path) in SUFFIXES
        and not path.lower().endswith(".aux.xml")
        and files.name(path) not in lines.NAME_FILES
    ]


def _is_result(layer: Layer) -> bool:
    """Whether skysift wrote it. Detections are labels only when the user says so."""
    return layer.is_result or any(
        {"score", "model"} <= x.attributes.keys() for x in layer.labels[:1]
    )


def find_layers(index: ImageIndex, labels: str | None, layer_name: str | None) -> Found:
    """`labels` is a file, a folder, a YOLO data.yaml, or None for what lies by the images."""
    names = cache(lines.names_near)
    is_yaml = labels is not None and files.suffix(labels) in (".yaml", ".yml")
    if labels and not files.exists(labels):
        raise MissingFileError(f"{labels} does not exist.")
    folders = {files.parent(path) for path in index.paths}
    parallel = {other for folder in folders for other in _parallel(folder)}
    if labels and is_yaml:
        stated = lines.read_names(labels)
        names = cache(lambda folder: stated)
        paths = [p for p in _label_files(folders | parallel, False) if files.suffix(p) == ".txt"]
    elif labels and files.is_folder(labels):
        paths = _label_files({labels}, deep=True)
    elif labels:
        layer = read_layer(labels, layer_name, names)
        own = index.candidates(files.without_suffix(labels))
        if len(own) == 1 and files.suffix(labels) == ".xml" and len(layer.listed) == 1:
            return Found(beside={own[0]: [layer]})
        return Found(shared=[layer])
    else:
        paths = _label_files(folders | parallel, deep=False)
        paths += filter(
            files.exists, (f + end for f in sorted(folders) for end in sorted(SUFFIXES))
        )

    by_stem = defaultdict(list)
    for path in paths:
        by_stem[files.without_suffix(path)].append(path)
    owners = index.resolve(by_stem, labels or "the label files")
    found = Found()
    searching = labels is None or is_yaml
    for stem, group in by_stem.items():
        for path in group:
            if stem not in owners and files.suffix(path) in (".txt", ".xml") and owners:
                found.strays += 1
                continue
            if stem not in owners and searching and owners:
                continue
            try:
                layer = read_layer(path, layer_name, names)
            except NotLabelsError:
                # Left unread, it would turn the image's objects into background.
                if (
                    stem in owners
                    and files.suffix(path) == ".txt"
                    and files.parent(path) in parallel
                ):
                    raise
                continue
            if stem in owners:
                found.beside.setdefault(owners[stem], []).append(layer)
            elif not (searching and _is_result(layer)) and (
                layer.labels or None not in layer.listed
            ):
                found.shared.append(layer)

    layers = [layer for group in found.beside.values() for layer in group]
    if any(layer.spaces == (FRACTIONS,) and layer.classes_stated for layer in layers):
        labelled = {files.parent(layer.path) for layer in layers}
        found.background = {
            i
            for i, path in enumerate(index.paths)
            if i not in found.beside and (is_yaml or labelled & set(_parallel(files.parent(path))))
        }
    if not found.beside and not found.shared:
        where = f"in {labels}" if labels else "beside the images; name them with --labels"
        raise InputError(f"No labels were found {where}.")
    return found
