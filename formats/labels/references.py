"""Which image a label file means by a name or a path, stale or not."""

import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from urllib.parse import unquote

from skysift.formats import files
from skysift.formats.discovery import is_image
from skysift.schemas.errors import InputError

IMAGE_FOLDERS = ("images", "JPEGImages")
LABEL_FOLDERS = ("labels", "Annotations", "annotations", "labelTxt")
_ROLES = {name.casefold() for name in IMAGE_FOLDERS + LABEL_FOLDERS} | {"", ".", ".."}


def _parts(path: str) -> tuple[str, ...]:
    """From the file's name outwards, without folders that only say what kind of file it is."""
    *folders, name = unicodedata.normalize("NFC", path).casefold().replace("\\", "/").split("/")
    return (name, *(folder for folder in reversed(folders) if folder not in _ROLES))


def _shared(a: tuple[str, ...], b: tuple[str, ...]) -> int:
    """How many folders, from the file outwards, two paths have in common."""
    pairs = list(zip(a[1:], b[1:], strict=False))
    return next((i for i, (x, y) in enumerate(pairs) if x != y), len(pairs))


class ImageIndex:
    def __init__(self, paths: Sequence[str]) -> None:
        self.paths = paths
        self.parts = [_parts(path) for path in paths]
        self.by_tail: dict[tuple[str, ...], list[int]] = defaultdict(list)
        for i, (name, *folders) in enumerate(self.parts):
            for depth in range(len(folders) + 1):
                self.by_tail[name, *folders[:depth]].append(i)
                self.by_tail[files.without_suffix(name) + "/", *folders[:depth]].append(i)

    def candidates(self, reference: str) -> list[int]:
        """The images of that name, or else of that stem, that share most folders with it."""
        name, *folders = _parts(reference)
        stem = files.without_suffix(name) if is_image(name) else name
        for key in (name, stem + "/", unquote(name)):
            for depth in range(len(folders), -1, -1):
                if found := self.by_tail.get((key, *folders[:depth])):
                    return list(dict.fromkeys(found))
        return []

    def resolve(self, references: Iterable[str], source: str) -> dict[str, int]:
        """The image of each reference that has one. `source` is the file that they stand in."""
        claims: dict[int, list[str]] = defaultdict(list)
        for reference in references:
            found = self.candidates(reference)
            if len(found) > 1:  # a relative path starts at the label file
                found = self.candidates(f"{files.parent(source)}/{reference}")
            if len(found) > 1:  # some file systems tell A.jpg from a.jpg
                found = [i for i in found if self.paths[i].endswith(f"/{reference}")] or found
            if len(found) > 1:
                raise InputError(
                    f"{source}: {reference} could be {self.paths[found[0]]} or "
                    f"{self.paths[found[1]]}. Give the folder too, or only one of the images."
                )
            if found:
                claims[found[0]].append(reference)
        return {r: i for i, rivals in claims.items() for r in self._best(i, rivals, source)}

    def _best(self, image: int, references: list[str], source: str) -> list[str]:
        """Of references to one name, those that mean this image and not one that was not given."""
        if len(references) == 1:
            return references
        own = self.parts[image]
        best = max(map(_parts, references), key=lambda parts: (_shared(parts, own), -len(parts)))
        kept = []
        for reference in references:
            parts = _parts(reference)
            if _shared(parts, best) == min(len(parts), len(best)) - 1:
                if parts[0] == own[0] or all(_parts(r)[0] != own[0] for r in references):
                    kept.append(reference)
            elif _shared(parts, own) == _shared(best, own):
                raise InputError(
                    f"{source} names {own[0]} in several folders ({reference} is one), and "
                    f"{self.paths[image]} is in none of them. Correct the paths."
                )
        return kept
