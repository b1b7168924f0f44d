"""The two formats with an object a line in a .txt beside each image: YOLO and DOTA."""

from collections.abc import Callable

import yaml

from skysift.formats import files
from skysift.formats.labels.layer import (
    CLASS,
    FRACTIONS,
    PIXELS,
    Label,
    Layer,
    NotLabelsError,
    is_true,
    outline,
)
from skysift.formats.text import read_text
from skysift.schemas import limits
from skysift.schemas.errors import InputError, first_line

NAME_FILES = ("data.yaml", "data.yml", "dataset.yaml", "classes.txt", "obj.names", "classes.names")


def read_names(path: str) -> dict[int, str]:
    """YOLO's class names, from a data.yaml or a list."""
    text = read_text(path, limits.SMALL_FILE_BYTES)
    if files.suffix(path) not in (".yaml", ".yml"):
        return dict(enumerate(text.strip().splitlines()))
    try:
        # The base loader leaves every value text, so a class named "no" stays one.
        document = yaml.load(text, yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        where = getattr(error, "problem_mark", None)
        cause = f"line {where.line + 1}: {error.problem}" if where else first_line(error)  # type: ignore[union-attr]
        raise InputError(f"{path} is not valid YAML: {cause}.") from error
    if not isinstance(document, dict):
        raise InputError(f"{path} is not a YOLO data file: it has no names.")
    names = {key.lower(): value for key, value in document.items()}.get("names", [])
    pairs = list(names.items() if isinstance(names, dict) else enumerate(names))
    if isinstance(names, str) or not all(
        str(k).isdecimal() and isinstance(v, str) for k, v in pairs
    ):
        raise InputError(f"{path}: names must be a list of class names, or map numbers to them.")
    return {int(number): name for number, name in pairs}


def names_near(folder: str) -> dict[int, str]:
    """The class names in the nearest such file at or just above a folder of labels."""
    for _ in range(3):
        for path in filter(files.exists, (f"{folder}/{name}" for name in NAME_FILES)):
            return read_names(path)
        folder = files.parent(folder)
    return {}


def _is_number(word: str) -> bool:
    try:
        float(word)
    except ValueError:
        return False
    return True


def _yolo(words: list[str], names: dict[int, str]) -> Label:
    index, numbers = int(float(words[0])), [float(word) for word in words[1:]]
    if names and index not in names:
        raise ValueError(f"class {index} is not among the {len(names)} names")
    if max(map(abs, numbers)) > 2:
        raise ValueError("YOLO coordinates are fractions of the image, from 0 to 1")
    attributes = {CLASS: names.get(index, str(index))}
    if len(numbers) >= 6:  # an outline or an oriented box; an odd last number is a confidence
        return Label(outline(numbers[: len(numbers) // 2 * 2]), None, attributes)
    x, y, width, height = numbers[:4]
    return Label((x - width / 2, y - height / 2, x + width / 2, y + height / 2), None, attributes)


def _dota(words: list[str]) -> Label:
    flagged = len(words) > 9 and words[-1].isdecimal()
    name = " ".join(words[8 : -1 if flagged else None])
    shape = outline([float(word) for word in words[:8]])
    return Label(shape, None, {CLASS: name}, flagged and is_true(words[-1]))


def read_lines(path: str, names: Callable[[str], dict[int, str]]) -> Layer:
    """`names` gives the class names for a folder."""
    layer = Layer(path, (), listed={None: None}, classes_stated=True)
    for number, line in enumerate(read_text(path).splitlines(), 1):
        if line.strip().startswith(("#", "imagesource", "gsd", "acquisition")) or not line.strip():
            continue
        words = line.replace(",", ".").split()
        numeric = len(words) >= 5 and all(map(_is_number, words[:8]))
        if not numeric and not layer.labels:
            raise NotLabelsError(f"{path}, line {number}: neither a YOLO nor a DOTA label.")
        try:
            if not numeric:
                raise ValueError("neither a YOLO nor a DOTA label")
            dota = len(words) > 8 and (not _is_number(words[8]) or max(map(float, words[1:8])) > 2)
            space = PIXELS if dota else FRACTIONS
            if layer.spaces not in ((), (space,)):
                raise ValueError("YOLO and DOTA lines are mixed")
            layer.spaces = (space,)
            layer.labels.append(_dota(words) if dota else _yolo(words, names(files.parent(path))))
        except InputError:  # from the file of names
            raise
        except (ValueError, OverflowError) as error:
            raise InputError(f"{path}, line {number}: {first_line(error)}.") from error
    layer.spaces = layer.spaces or (PIXELS,)
    return layer
