"""Reading a model's bands, value range, scale and pyramid off the labelled scenes."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from skysift.formats import bands as band_tools
from skysift.formats.georeference import pixels_of
from skysift.formats.store import Store
from skysift.formats.working import working_scale
from skysift.geometry.boxes import centres, longer_sides, sizes
from skysift.schemas.errors import InputError
from skysift.schemas.manifest import Imagery, Manifest, Net, Scan
from skysift.schemas.values import Array, Image
from skysift.training.presets import DEFAULT, FINE, PAPER, WIDE, Preset

FEWEST_OBJECTS = 8
MANY_CLASSES = 4
SLENDER, DETAILED = 1.35, 40
"""The median box's length over its width, and in source pixels, from which crops are finer."""
POINT_CONTEXT = 2.2
FEWEST_PIXELS_SEEN = 28
POINT_SIZES = (12, 64)
"""Bounds, in source pixels, of the size that points get when the user gives none."""
WHOLE_OCTAVES = (11 / 14, 17.5 / 14)
"""How far small objects may be off their size for a power of two, which decodes fast."""
WORTH_A_LEVEL = 1.8
"""How much the last net must enlarge small objects for finer pixels to be worth decoding."""


def _bands(images: Sequence[Image], wanted: Sequence[str | int]) -> tuple[str, ...]:
    if wanted:
        return tuple(images[0].bands[i] for i in band_tools.choose(images[0], wanted))
    shared = set.intersection(*(set(image.bands) for image in images)) - {band_tools.ALPHA}
    if not shared:
        odd = next(image for image in images if image.bands != images[0].bands)
        raise InputError(
            f"The images share no band: {images[0].name} has {', '.join(images[0].bands)} and "
            f"{odd.name} has {', '.join(odd.bands)}."
        )
    colours = [name for name in band_tools.COLOURS if name in shared]
    return (*colours, *(name for name in images[0].bands if name in shared - set(colours)))


def _imagery(store: Store, wanted: Sequence[str | int]) -> Imagery:
    """At the scale of the source."""
    images = [scene.image for scene in store.scenes]
    names = _bands(images, wanted)
    low, high = np.zeros(len(names)), np.full(len(names), 255.0)
    if images[0].dtype != "uint8":
        ranges = [
            np.array([scene.low, scene.high])[:, band_tools.choose(scene.image, wanted or names)]
            for scene in store.scenes
            if scene.low
        ]
        if not ranges:
            raise InputError("The labelled images hold only nodata.")
        low = np.percentile([r[0] for r in ranges], 10, axis=0)
        high = np.percentile([r[1] for r in ranges], 90, axis=0)
        # Room at both ends: 0 is for nodata, and objects are often the brightest things.
        span = np.where(high > low, high - low, 1)
        low, high = low - 0.08 * span, high + 0.15 * span
    known = [math.sqrt(math.prod(image.resolution)) for image in images if image.resolution]
    return Imagery(
        bands=names,
        dtype=images[0].dtype,
        low=tuple(low),
        high=tuple(high),
        resolution=float(np.median(known)) if known else None,
        scale=1,
    )


def _point_size(points: list[Array]) -> float:
    """Objects marked by points stand about their own size apart where they are crowded."""
    from scipy.spatial import KDTree

    gaps = [KDTree(xy).query(xy, 2)[0][:, 1] for xy in points if len(xy) > 1]
    return float(np.clip(np.median(np.concatenate(gaps)) if gaps else np.inf, *POINT_SIZES))


def check_enough(objects: int) -> None:
    if objects < FEWEST_OBJECTS:
        raise InputError(
            f"Training needs at least {FEWEST_OBJECTS} labelled objects, and a few hundred to do "
            f"well; there are {objects}."
        )


def class_names(store: Store) -> list[str]:
    return sorted({name for o in store.objects.values() for name in o.names[~o.ignored]})


def choose_preset(name: str, store: Store) -> Preset:
    """The default preset comes in three sizes."""
    if name == PAPER.name:
        return PAPER
    if len(class_names(store)) >= MANY_CLASSES:
        return WIDE
    boxes = np.vstack([o.boxes[~o.ignored & ~o.points] for o in store.objects.values()])
    shorter, longer = np.sort(sizes(boxes), axis=1).T
    detailed = len(boxes) and np.median(longer) >= DETAILED
    return FINE if detailed and np.median(longer / shorter) >= SLENDER else DEFAULT


def design(
    store: Store, preset: Preset, bands: Sequence[str | int] = (), point_size: str | None = None
) -> Manifest:
    """A manifest with everything but the SVMs and the path."""
    imagery = _imagery(store, bands)
    sides, points = [], []
    for name, image in {scene.image.name: scene.image for scene in store.scenes}.items():
        objects = store.objects[name][~store.objects[name].ignored]
        objects = replace(objects, boxes=objects.boxes * (working_scale(image, imagery) * 2))
        sides.append(longer_sides(objects.boxes[~objects.points]))
        points.append(centres(objects.boxes[objects.points]))
    measured, dots = np.concatenate(sides), sum(map(len, points))
    check_enough(len(measured) + dots)
    if mostly_points := dots > len(measured):
        given = point_size and pixels_of(point_size, imagery.resolution, "--point-size")
        measured = np.array([given or _point_size(points)])
    small, median, large = np.percentile(measured, [2, 50, 99])
    # Objects that are all of a size sit best in the middle of a level's octave.
    small = min(small, math.sqrt(small * large / 2))

    scale = min(preset.smallest / small, 4)
    octave = 2.0 ** math.floor(math.log2(scale * WHOLE_OCTAVES[1]))
    scale = octave if octave / scale >= WHOLE_OCTAVES[0] else scale
    window, *later = preset.nets
    # Nets that cut again get one finer level, if the source has it and they have the pixels for it.
    shown = max((plan.size / (plan.context or 1) for plan in later[-1:]), default=0)
    first_level = int(scale <= 0.55 and shown > WORTH_A_LEVEL * preset.smallest)
    levels = int(np.clip(math.ceil(math.log2(large / small / 1.15)), 1, 6))
    object_size = float(median * scale * 2**first_level)
    contexts = [window.size / (small * scale * math.sqrt(2))]
    # A point says little of its object's extent, and round an object of a few source pixels a net
    # is better off seeing more ground than enlarged pixels.
    least = POINT_CONTEXT if mostly_points else min(FEWEST_PIXELS_SEEN / median, 3)
    contexts += [max(plan.context or 0, least) for plan in later]
    return Manifest(
        preset=preset.name,
        classes=tuple(class_names(store)),
        imagery=imagery.model_copy(update={"scale": float(scale * 2**first_level)}),
        scan=Scan(window=window.size, stride=preset.stride, first_level=first_level, levels=levels),
        object_size=object_size,
        points=mostly_points,
        nets=tuple(
            Net(name=plan.name, size=plan.size, context=context, blocks=plan.blocks)
            for plan, context in zip(preset.nets, contexts, strict=True)
        ),
    )
