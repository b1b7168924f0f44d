"""Labels for a set of images: found, read, placed, repaired and counted."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import shapely

from skysift.formats import files
from skysift.formats.labels.classes import name_classes, same_classes
from skysift.formats.labels.coverage import labelled_part
from skysift.formats.labels.layer import Layer
from skysift.formats.labels.placing import OffImagesError, Placement, place, touches
from skysift.formats.labels.reading import read_layer
from skysift.formats.labels.references import ImageIndex
from skysift.formats.labels.search import find_layers
from skysift.geometry.boxes import centres, clipped, sizes
from skysift.schemas.errors import InputError
from skysift.schemas.values import Array, Image, LabelledImage, Objects

DECIMALS = 2
"""Boxes are kept to a hundredth of a pixel, so the same labels are equal in every format."""

Entry = tuple[str, Objects, Array, Array]
"""One file's labels on one image: its path, the objects, their numbers, and the share seen."""


@dataclass(frozen=True)
class LabelOptions:
    labels: str | None = None
    layer: str | None = None
    class_column: str | None = None
    classes: tuple[str, ...] = ()
    area: str | None = None
    added: tuple[str, ...] = ()
    """Files whose labels join the others', whatever column those keep their classes in."""


@dataclass
class Labelled:
    images: list[LabelledImage]
    """Only those that count as labelled."""
    objects: int
    """Labels to be found, each counted once even if it lies on two images."""
    repairs: dict[str, int] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    guessed_areas: bool = False


def read_areas(path: str, images: Sequence[Image]) -> tuple[Layer, Placement]:
    """The polygons of an --area file, and where they lie on the images."""
    layer = read_layer(path := files.absolute(path))
    placement = place(layer, images, ImageIndex([image.path for image in images]), None)
    if not any(shapely.area(shapes).any() for _, shapes in placement.on.values()):
        raise InputError(f"{path} has no polygon on the images.")
    return layer, placement


def _place_shared(
    layers: list[Layer], images: Sequence[Image], index: ImageIndex
) -> list[tuple[Layer, Placement]]:
    """Of several files, one that misses every image is for other images; a lone one is an error."""
    placed, errors = [], []
    for layer in layers:
        try:
            placed.append((layer, place(layer, images, index, None)))
        except OffImagesError as error:
            errors.append(error)
            placed.append((layer, Placement({}, set(), homeless=len(layer.labels))))
    if errors and len(errors) == len(layers):
        raise errors[0]
    return placed


def _repaired(
    image: Image, shapes: Array, names: Array, ignored: Array, repairs: Counter[str]
) -> tuple[Objects, Array, Array]:
    """Sound objects in a fixed order, which of the labels they are, and the share of each seen."""
    drawn = shapely.bounds(shapes).round(DECIMALS) + 0.0
    boxes = clipped(drawn, image.width, image.height)
    on_image = touches(image, shapes)
    point = shapely.get_type_id(shapes) == 0
    sound = on_image & (point | (sizes(boxes) >= 1).all(axis=1))
    repairs["dropped: outside their image"] += (~on_image).sum()
    repairs["dropped: less than a pixel wide"] += (on_image & ~sound).sum()
    repairs["clipped to the image"] += (sound & (boxes != drawn).any(axis=1)).sum()
    rows = np.flatnonzero(sound)
    keys = np.column_stack([boxes, np.unique(names, return_inverse=True)[1]])[rows]
    rows = rows[np.unique(keys, axis=0, return_index=True)[1]]
    repairs["dropped: duplicates"] += sound.sum() - len(rows)
    with np.errstate(invalid="ignore"):
        seen = np.nan_to_num(sizes(boxes).prod(axis=1) / sizes(drawn).prod(axis=1), nan=1)
    return Objects(boxes, names, ignored, shapes)[rows], rows, seen[rows]


def _selected(names: list[list[str]], classes: tuple[str, ...]) -> set[str] | None:
    if not classes:
        return None
    present = {name.casefold(): name for group in names for name in group if name}
    if missing := [name for name in classes if name.strip().casefold() not in present]:
        have = ", ".join(sorted(present.values())[:30])
        raise InputError(f"The labels have no class {missing[0]}; they have: {have}.")
    return {present[name.strip().casefold()] for name in classes} | {""}


def load_labels(images: Sequence[Image], options: LabelOptions) -> Labelled:
    index = ImageIndex([image.path for image in images])
    given = files.absolute(options.labels) if options.labels else None
    found = find_layers(index, given, options.layer)
    placed = [(x, place(x, images, index, i)) for i, xs in found.beside.items() for x in xs]
    placed += _place_shared(found.shared, images, index)
    result = Labelled([], 0)
    names = name_classes([layer for layer, _ in placed], options.class_column, result.notes)
    known = sorted({name for group in names for name in group if name})
    added = [files.absolute(path) for path in options.added]
    for layer in map(read_layer, added):
        placed.append((layer, place(layer, images, index, None)))
        (own,) = name_classes([layer], None, result.notes)
        spelled = same_classes(sorted(set(own)), known)
        names.append([spelled[name] for name in own])
    selected = _selected(names, options.classes)

    repairs = Counter({"label files of images not given": found.strays})
    covered = set(found.background)
    on_image: dict[int, list[Entry]] = defaultdict(list)
    first_id = 0
    for (layer, placement), layer_names in zip(placed, names, strict=True):
        repairs["dropped: on images not given"] += placement.homeless
        repairs["dropped: no geometry"] += layer.unreadable
        repairs["corners swapped"] += placement.swapped
        repairs["turned with the EXIF orientation"] += placement.turned
        covered |= placement.covered
        named = np.array(layer_names, object)
        flagged = np.array([label.ignored for label in layer.labels], bool) | (named == "")
        for i, (rows, shapes) in placement.on.items():
            objects, kept, seen = _repaired(images[i], shapes, named[rows], flagged[rows], repairs)
            if len(objects):
                on_image[i].append((layer.path, objects, rows[kept] + first_id, seen))
        first_id += len(layer.labels)
    if not (covered := covered | on_image.keys()):
        layer = placed[0][0]
        example = next((x.image for x in layer.labels if x.image), None)
        raise InputError(
            f"The labels match none of the images: {layer.path} names {example}, and the images "
            f"are named like {images[0].name}."
            if example and placed[0][1].homeless
            else f"{layer.path} holds no labels."
        )

    areas: dict[int, Any] = {}
    if options.area:
        on = read_areas(options.area, images)[1].on
        areas = {i: shapely.union_all(shapely.make_valid(shapes)) for i, (_, shapes) in on.items()}
        areas = {i: part.intersection(shapely.box(*images[i].rect)) for i, part in areas.items()}
        covered = {i for i, part in areas.items() if part.area > 0}
    best_view = np.zeros(first_id)
    for _, _, ids, seen in (entry for entries in on_image.values() for entry in entries):
        best_view[ids] = np.maximum(best_view[ids], seen)
    counted = np.zeros(first_id, bool)
    for i in sorted(covered):
        entries = on_image.get(i, [])
        if given is None:
            _check_agreement(images[i], [entry for entry in entries if entry[0] not in added])
        objects, ids, seen = _merged(entries, repairs)
        # The sliver of an object that lies mostly on the next raster is not to be found here too.
        objects.ignored = objects.ignored | ((seen < 0.5) & (seen < best_view[ids]))
        area = areas[i] if options.area else labelled_part(images[i], objects, len(on_image))
        result.guessed_areas |= area is not None and not options.area
        if options.area:
            outside = ~shapely.intersects_xy(area, *centres(objects.boxes).T)
            repairs["ignored: outside --area"] += outside.sum()
            objects.ignored |= outside
        if selected is not None:
            wanted = np.array([name in selected for name in objects.names], bool)
            repairs["dropped: not in --classes"] += (~wanted).sum()
            objects, ids = objects[wanted], ids[wanted]
        counted[ids[~objects.ignored]] = True
        repairs["ignored in all: neither objects nor background"] += objects.ignored.sum()
        result.images.append(LabelledImage(images[i], objects, area))

    result.objects = int(counted.sum())
    result.repairs = {what: int(count) for what, count in repairs.items() if count}
    if left_out := [image.name for i, image in enumerate(images) if i not in covered]:
        result.notes.append(
            f"{len(left_out)} of {len(images)} images ({left_out[0]} is one) were left out: "
            + (
                "they lie outside --area."
                if options.area
                else "they have no labels. If they hold no objects, give each an empty label file "
                "or a 0,0,0,0 row, or state what was labelled with --area."
            )
        )
    return result


def _check_agreement(image: Image, entries: list[Entry]) -> None:
    """Files that were only found lying about must give the same labels."""
    boxes = [objects.boxes for _, objects, _, _ in entries]
    if len(boxes) > 1 and len(np.unique(np.vstack(boxes), axis=0)) > min(map(len, boxes)):
        raise InputError(
            f"{entries[0][0]} and {entries[1][0]} give different labels for {image.name}; "
            "choose with --labels."
        )


def _merged(entries: list[Entry], repairs: Counter[str]) -> tuple[Objects, Array, Array]:
    """One image's labels from all files."""
    if not entries:
        return Objects.none(), np.zeros(0, np.int64), np.zeros(0)
    _, parts, ids, seen = zip(*entries, strict=True)
    objects = Objects.join(parts)
    rows = np.arange(len(objects))
    if len(parts) > 1:
        rows = np.unique(objects.boxes, axis=0, return_index=True)[1]
        repairs["dropped: duplicates"] += len(objects) - len(rows)
    return objects[rows], np.concatenate(ids)[rows], np.concatenate(seen)[rows]
