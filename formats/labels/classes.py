"""Finding the class of each label."""

import unicodedata
from collections import Counter
from collections.abc import Sequence

from skysift.formats.labels.layer import CLASS, IMAGE_COLUMNS, Layer, column_key
from skysift.schemas import limits
from skysift.schemas.errors import InputError, LimitError

DEFAULT_CLASS = "object"
CLASS_COLUMNS = (
    ("class", "classname", "label", "labelname", "labels", "category", "categoryname", "classe",
     "klasse", "clase"),
    ("species", "type", "kind", "objecttype", "name"),
    ("classid", "categoryid", "labelid", "cls"),
)  # fmt: skip
"""By rank: a later group is looked at only if no column of an earlier one will do."""


def _text(value: object) -> str:
    if value is None or value != value or isinstance(value, list | dict):
        return ""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    text = " ".join(unicodedata.normalize("NFC", str(value)).split())
    return (
        text if text.isprintable() else "".join(c for c in text if unicodedata.category(c) != "Cc")
    )


def _near_unique(values: list[str], certain: bool) -> bool:
    """A column that is called "class" needs more labels to be doubted than one called "name"."""
    count, distinct = len(values), len(set(values))
    if certain and count < 20:
        return count >= 8 and distinct > 0.8 * count
    return distinct > max(1, count / 2)


def _find_column(layers: Sequence[Layer], notes: list[str]) -> str | None:
    rows = [label.attributes for layer in layers for label in layer.labels]
    present = {key for row in rows for key in row}

    def usable(keys: Sequence[str], certain: bool) -> dict[str, list[str]]:
        columns = {k: [_text(row.get(k)) for row in rows] for k in keys if k in present}
        filled = {key: list(filter(None, values)) for key, values in columns.items()}
        return {
            key: columns[key]
            for key, values in filled.items()
            if len(values) >= len(rows) * (0.5 if certain else 0.9)
            and not _near_unique(values, certain)
        }

    for rank, keys in enumerate(CLASS_COLUMNS):
        if not (columns := usable(keys, rank != 1)):
            continue
        counts = {len(set(values)) for values in columns.values()}
        if counts != {len(set(zip(*columns.values(), strict=True)))}:
            raise InputError(
                f"{layers[0].path}: the class could be in {' or '.join(columns)}; "
                "name one with --class-column."
            )
        return min(columns, key=lambda key: columns[key][0].isdecimal())
    others = usable(sorted(present - set(IMAGE_COLUMNS)), False)
    varied = [k for k, v in others.items() if len(set(v)) > 1 and any(x[:1].isalpha() for x in v)]
    if varied:
        notes.append(
            f"All labels are taken as one class. If {' or '.join(varied[:5])} holds the classes, "
            "name it with --class-column."
        )
    return None


def name_classes(layers: Sequence[Layer], column: str | None, notes: list[str]) -> list[list[str]]:
    """The class of each label of each layer; "" where a label has none and there are several."""
    tables = [layer for layer in layers if layer.labels and not layer.classes_stated]
    key = column_key(column) if column else _find_column(tables, notes) if tables else None
    if column and tables and not any(key in x.attributes for t in tables for x in t.labels):
        have = ", ".join(tables[0].labels[0].attributes) or "none"
        raise InputError(f"{tables[0].path} has no column {column}; it has: {have}.")
    names = [
        [
            _text(x.attributes.get(CLASS if layer.classes_stated else key or ""))
            for x in layer.labels
        ]
        for layer in layers
    ]
    spelling: dict[str, str] = {}
    for name, _ in Counter(name for group in names for name in group if name).most_common():
        spelling.setdefault(name.casefold(), name)
    if len(spelling) > limits.CLASSES:
        raise LimitError(f"The labels have {len(spelling)} classes; the limit is {limits.CLASSES}.")
    several = len(spelling) > 1 or (spelling and not tables)
    spelling[""] = "" if several else next(iter(spelling.values()), DEFAULT_CLASS)
    return [[spelling[name.casefold()] for name in group] for group in names]


def same_classes(names: Sequence[str], known: Sequence[str]) -> dict[str, str]:
    """Each name as a model spells it. Labels with no class column are a one-class model's class."""
    if len(known) == len(names) == 1 and DEFAULT_CLASS in (*names, *known):
        return {names[0]: known[0]}
    spelling = {name.casefold(): name for name in known}
    return {name: spelling.get(name.casefold(), name) for name in names}
