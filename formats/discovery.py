"""From what the user typed (files, folders, globs, list files) to image paths and their names."""

import os
from collections import Counter
from collections.abc import Iterable, Sequence

from skysift.formats import files
from skysift.formats.text import read_text
from skysift.schemas.errors import InputError, MissingFileError
from skysift.schemas.tables import STORE_FILE

IMAGE_SUFFIXES = frozenset(
    {".tif", ".tiff", ".jpg", ".jpeg", ".png", ".jp2", ".j2k", ".vrt", ".webp", ".bmp", ".img"}
)
PREVIEW_FILE = "_skysift_preview"
"""Marks a folder of pictures with boxes drawn on them."""


def is_store(path: str) -> bool:
    return not is_image(path) and files.exists(f"{path}/{STORE_FILE}")


def is_image(path: str) -> bool:
    return files.suffix(path) in IMAGE_SUFFIXES


def _listed(path: str) -> list[str]:
    """The lines of a list file. Relative ones start from its folder or, failing that, from here."""
    paths = []
    for line in filter(None, map(str.strip, read_text(path).splitlines())):
        if not (files.is_remote(line) or os.path.isabs(line)):
            beside = f"{files.parent(path)}/{line}"
            line = beside if files.exists(beside) else line
        paths.append(files.absolute(line))
    return paths


def _images_in(folder: str) -> list[str]:
    """Pictures that skysift drew are passed over, or a second run would scan the first's."""
    paths = files.listing(folder)
    drawn = {files.parent(path) for path in paths if files.name(path) == PREVIEW_FILE}
    return [path for path in paths if is_image(path) and files.parent(path) not in drawn]


def _expand(path: str) -> list[str]:
    if files.is_folder(path):
        found = _images_in(path)
    elif files.exists(path):
        found = _listed(path) if files.suffix(path) in (".txt", ".lst") else [path]
    elif any(wildcard in path for wildcard in "*?["):
        matches = files.glob(path)
        found = [p for m in matches for p in ([m] if is_image(m) else _images_in(m))]
    else:
        raise MissingFileError(f"{path} does not exist.")
    if not found:
        raise InputError(f"{path} holds no images ({', '.join(sorted(IMAGE_SUFFIXES))}).")
    return found


def short_names(paths: Iterable[str]) -> dict[str, str]:
    """For each path its file name, with as many folders as it takes to tell it from the others."""
    names: dict[str, str] = {}
    left = {path: path.split("/") for path in paths}
    order = list(left)
    depth = 0
    while left:
        depth += 1
        tails = {path: "/".join(parts[-depth:]) for path, parts in left.items()}
        counts = Counter(tails.values())
        names |= {path: tail for path, tail in tails.items() if counts[tail] == 1}
        left = {path: parts for path, parts in left.items() if path not in names}
    return {path: names[path] for path in order}


def find_images(inputs: Sequence[files.Location]) -> dict[str, str]:
    """Each image's path, once, with its name."""
    return short_names(path for given in inputs for path in _expand(files.absolute(given)))
