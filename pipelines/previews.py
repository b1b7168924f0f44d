"""`detect --preview`: pictures of the ground that has the most detections."""

import heapq
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from urllib.parse import quote

from skysift.evaluation import pictures
from skysift.evaluation.pictures import PALETTE, Marks
from skysift.formats import files
from skysift.formats.discovery import PREVIEW_FILE
from skysift.formats.working import View
from skysift.pipelines.jobs import in_threads
from skysift.schemas.errors import SkysiftError
from skysift.schemas.values import Detections, Rect

MOST_PICTURES = 200
SIDE = 2048
"""Of a picture, in working pixels."""
SMALLEST_SIDE = 640

Piece = tuple[int, View, Rect, Detections]


def folder_of(output: str) -> str:
    return f"{output}.preview"


def _pieces(results: Iterable[tuple[View, Detections]]) -> Iterator[Piece]:
    for view, found in results:
        for rect, count in pictures.pieces(view, SIDE, found.boxes):
            yield count, view, rect, found


def _write(folder: Path, classes: Sequence[str], piece: Piece) -> bool:
    _, view, rect, found = piece
    marks = []
    for label, name in enumerate(classes):
        own, prefix = found[found.labels == label], f"{name} " * (len(classes) > 1)
        captions = [f"{prefix}{score:.2f}" for score in own.scores.tolist()]
        marks.append(Marks(own.boxes, PALETTE[label % len(PALETTE)], captions))
    zoom = math.ceil(SMALLEST_SIDE / max(rect.width, rect.height))
    try:
        picture = pictures.draw(view, rect, marks, zoom)
    except SkysiftError:  # the status table tells of an image that is damaged
        return False
    name = re.sub(r"[/\\:%]", lambda match: quote(match[0], safe=""), view.source.grid.name)
    if rect != view.rect:
        name += f".x{round(rect.x0 / view.scale[0])}.y{round(rect.y0 / view.scale[1])}"
    (folder / f"{name}.jpg").write_bytes(pictures.jpeg(picture))
    return True


def write_previews(
    path: str, results: Iterable[tuple[View, Detections]], classes: Sequence[str]
) -> int:
    """Replace the folder at `path`; return how many pictures it holds."""
    chosen = heapq.nlargest(MOST_PICTURES, _pieces(results), key=lambda piece: piece[0])
    with files.staged_folder(path, PREVIEW_FILE) as folder:
        (folder / PREVIEW_FILE).touch()
        return sum(in_threads(lambda piece: _write(folder, classes, piece), chosen))
