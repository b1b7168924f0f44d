"""What every label reader returns."""

from dataclasses import dataclass, field
from typing import Any

import shapely

from skysift.schemas.errors import InputError

PIXELS = "pixels"
PLAIN_PIXELS = "pixels of an image with no georeference"
FRACTIONS = "fractions of the image"
OWN_CRS = "the image's CRS"

CLASS = "class"
IMAGE_COLUMNS = (
    "imagepath", "filename", "image", "imagename", "imagefile", "filepath", "file", "path",
    "img", "imgpath", "imgname", "imageid",
)  # fmt: skip
IGNORE_COLUMNS = ("ignored", "ignore", "difficult", "iscrowd")


class NotLabelsError(InputError):
    """A sound file of another kind. A search for labels passes over it."""


def column_key(name: object) -> str:
    """A column's name without case, spaces, punctuation or a unit in brackets."""
    return "".join(filter(str.isalnum, str(name).split("(")[0].split("[")[0])).casefold()


def is_true(value: object) -> bool:
    return str(value).strip().lower() in ("1", "1.0", "2", "true", "yes")


@dataclass(slots=True)
class Label:
    geometry: Any
    """A shapely geometry, or the corners of a box as the file gives them."""
    image: str | None = None
    """The file's own words for the image, if it names one."""
    attributes: dict[str, Any] = field(default_factory=dict)
    ignored: bool = False

    @classmethod
    def of_row(cls, geometry: Any, row: dict[str, Any]) -> "Label":
        """From a table's row, whose keys have been through `column_key`."""
        image = next((str(row[key]).strip() for key in IMAGE_COLUMNS if row.get(key)), None)
        return cls(geometry, image or None, row, any(is_true(row.get(k)) for k in IGNORE_COLUMNS))


@dataclass
class Layer:
    """One label file, as written."""

    path: str
    spaces: tuple[str, ...]
    """What its coordinates may be, likeliest first: a CRS, or one of the constants above."""
    labels: list[Label] = field(default_factory=list)
    listed: dict[str | None, tuple[float, float] | None] = field(default_factory=dict)
    """Images that it covers, objects or not, with the size it states. None is the one beside it."""
    classes_stated: bool = False
    """Whether the format itself says that the attribute CLASS is the class."""
    unreadable: int = 0
    """Entries with no geometry."""
    is_result: bool = False
    """Whether its header says that skysift wrote it."""


def outline(numbers: list[float]) -> Any:
    """A polygon from x, y, x, y, ..."""
    return shapely.Polygon(list(zip(numbers[::2], numbers[1::2], strict=True)))
