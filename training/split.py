"""Holding out validation ground: whole images or, where there are few, blocks of them."""

import math
import zlib
from collections import Counter, defaultdict
from collections.abc import Set
from typing import Any

import numpy as np
import shapely

from skysift.formats import files
from skysift.formats.store import Store
from skysift.geometry.boxes import centres, longer_sides
from skysift.geometry.tiles import split_evenly
from skysift.schemas.values import Rect

SHARE = 0.15
FEWEST_HELD_OUT = 40
MOST_HELD_OUT = 3000
ENOUGH_IMAGES = 8
BLOCKS = 48


def _units(store: Store) -> list[tuple[str, Rect, Counter[str]]]:
    """Each piece of ground that goes to one side as a whole, with its objects by class."""
    real = {name: objects[~objects.ignored] for name, objects in store.objects.items()}
    images = {scene.image.name: scene.image for scene in store.scenes}
    counts = [len(objects) for objects in real.values()]
    if np.count_nonzero(counts) >= ENOUGH_IMAGES and max(counts) <= sum(counts) / 2:
        return [(name, image.rect, Counter(real[name].names)) for name, image in images.items()]
    extents = [
        (scene.image.name, Rect(*map(round, scene.area.bounds)) if scene.area else scene.core)
        for scene in store.scenes
    ]
    typical = np.median(np.concatenate([longer_sides(objects.boxes) for objects in real.values()]))
    ground = sum(rect.width * rect.height for name, rect in extents if len(real[name]))
    side = int(max(math.sqrt(ground / BLOCKS), 3 * typical, 32))
    xy = {name: centres(objects.boxes) for name, objects in real.items()}
    return [
        (name, block, Counter(real[name].names[block.holds(xy[name])]))
        for name, rect in extents
        if not rect.empty
        for block in split_evenly(rect, side)
    ]


def _mark(name: str, rect: Rect) -> str:
    return f"{zlib.crc32(ascii((files.name(name), *map(int, rect))).encode()):08x}"


def hold_out(
    store: Store, seed: int, seen: Set[str] = frozenset()
) -> tuple[dict[str, Any], set[str]]:
    """By image name, the validation part as a shapely geometry in the image's pixels.

    Ground that an earlier model was trained on, whose marks are `seen`, is taken last: thresholds
    fitted there would be too tight for new ground. Also returns `seen` with what is trained on now.
    """
    units = _units(store)
    everything = sum((unit[2] for unit in units), Counter[str]())
    total = everything.total()
    wanted = min(max(SHARE * total, min(FEWEST_HELD_OUT, total / 4)), MOST_HELD_OUT)
    order = [units[i] for i in np.random.default_rng(seed).permutation(len(units))]
    order.sort(key=lambda unit: _mark(*unit[:2]) in seen)
    empty = [unit for unit in order if not unit[2]]
    chosen = empty[: round(len(empty) * wanted / total)]
    taken = Counter[str]()
    for unit in (unit for unit in order if unit[2]):
        after = taken + unit[2]
        lacking = any(taken[name] < everything[name] * wanted / total / 2 for name in unit[2])
        # Every class keeps most of its objects for training.
        if (taken.total() < wanted or lacking) and all(
            after[n] <= 0.35 * everything[n] for n in after
        ):
            chosen.append(unit)
            taken = after
    if not taken:
        chosen.append(min((unit for unit in order if unit[2]), key=lambda unit: unit[2].total()))
    rects = defaultdict(list)
    for name, rect, _ in chosen:
        rects[name].append(shapely.box(*rect))
    trained = {_mark(name, rect) for name, rect, objects in units if objects}
    trained -= {_mark(name, rect) for name, rect, _ in chosen}
    return {name: shapely.union_all(parts) for name, parts in rects.items()}, {*seen, *trained}
