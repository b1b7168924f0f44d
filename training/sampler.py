"""Batches of crops for one net: objects, their near misses, and background easy and hard."""

from dataclasses import dataclass

import numpy as np

from skysift.formats.samples import PATCH_CONTEXT, Samples
from skysift.formats.scenes import TRAINING
from skysift.geometry import boxes
from skysift.geometry.pyramid import Pyramids
from skysift.schemas.manifest import Manifest
from skysift.schemas.values import Array, Rows
from skysift.training import augmentation
from skysift.training.corpus import Corpus
from skysift.training.priorities import Priorities
from skysift.training.targets import ANY_SIDE, NOTHING, best_fits, ramp

OBJECTS, PROPOSED, MINED = 0.42, 0.39, 0.14
"""Shares of a batch. The rest is random background."""
ENOUGH_UNTURNED = 4000
FEWEST_TURNED = 0.2
"""With more than ENOUGH_UNTURNED objects a class, fewer crops are turned, down to this share.

Turning makes up for few labels, but hides which way shadows fall, and with it where a thing stands.
"""
RECALLED = 0.15
NO_BOX = np.array([-0.25, -0.25, 0.25, 0.25], np.float32)
SUSPECT_LOG_ODDS = 2.0
SUSPECT_WEIGHT = 0.2
"""A mined sample that the model is sure of is often an object that nobody labelled."""


@dataclass
class Places(Rows):
    scenes: Array
    inner: Array
    """Centre and longer side of the object that each is taken to show."""


@dataclass
class Batch(Rows):
    pixels: Array
    target: Array
    """From 0 for background to 1 for a well framed object."""
    weight: Array
    box: Array
    """The object's corners from the centre of the crop, in sides of the crop."""
    boxed: Array
    """Where the box is known. A freely turned box is not."""
    label: Array


class Sampler:
    def __init__(
        self,
        corpus: Corpus,
        manifest: Manifest,
        net: int,
        fits: tuple[float, float],
        rng: np.random.Generator,
        zone: int = TRAINING,
    ) -> None:
        self.corpus, self.manifest, self.rng, self.zone = corpus, manifest, rng, zone
        self.net, self.on_lattice, self.fits = manifest.nets[net], net == 0, fits
        self.objects = corpus.objects_of(zone)
        # Rare classes are drawn more often than their share, though not as often as common ones.
        odds = np.bincount(self.objects.labels)[self.objects.labels] ** -0.5
        # So are objects of a rare size or shape, which are the ones that the early stages lose.
        shapes = np.log2(boxes.sizes(self.objects.boxes))
        rarity = np.abs(shapes - np.median(shapes, axis=0)).sum(axis=1)
        odds *= 1 + 2 * (rarity > np.quantile(rarity, 0.93))
        self.object_priorities = Priorities.of_objects(odds)
        each = len(self.objects) / len(np.unique(self.objects.labels))
        self.turned = float(np.clip(ENOUGH_UNTURNED / each, FEWEST_TURNED, 1))
        # The lattice's windows must also stand for objects too small or too large for any of them.
        finest, coarsest = (
            manifest.scan.window * 2.0 ** manifest.scan.scanned[i] / self.net.context
            for i in (0, -1)
        )
        self.sides = (finest * 2**-0.4, coarsest * 2**0.4) if self.on_lattice else ANY_SIDE
        self.proposed: tuple[Places, Priorities] | None = None
        self.recalled: tuple[Array, Array] | None = None
        """Made-up crops of classes that the scenes lack, and their labels."""
        self.mined: tuple[Pyramids, Priorities] | None = None

    def use_proposed(self, places: Places) -> None:
        if len(places):
            self.proposed = places, Priorities.of_background(np.ones(len(places)))

    def use_mined(self, samples: Samples) -> None:
        if len(samples):
            suspect = (samples.scores > SUSPECT_LOG_ODDS) & ~samples.background
            odds = np.where(suspect, SUSPECT_WEIGHT, 1)
            self.mined = Pyramids.of(list(samples.pixels), 2), Priorities.of_background(odds)

    def _moved(self, inner: Array, shift: Array | float, zoom: Array | float) -> Array:
        """Squares shifted by about that share of a side, scaled by about that many octaves."""
        noise = self.rng.normal(size=inner.shape)
        if self.manifest.points:  # all have one size, and are marked less exactly than by a box
            noise *= 1.5, 1.5, 0
        xy = inner[:, :2] + noise[:, :2] * inner[:, 2:] * np.reshape(shift, (-1, 1))
        return np.column_stack([xy, inner[:, 2] * 2 ** (noise[:, 2] * zoom)])

    def on_objects(self, count: int, near_misses: float = 0.2) -> Places:
        objects = self.objects[self.object_priorities.draw(count, self.rng)]
        inner = np.column_stack([boxes.centres(objects.boxes), boxes.longer_sides(objects.boxes)])
        wide = self.rng.random(count) < near_misses
        if not self.on_lattice:
            moved = self._moved(inner, np.where(wide, 0.3, 0.09), np.where(wide, 0.6, 0.2))
            return Places(objects.images, moved)
        # As on the lattice: anywhere in the level's octave, and up to half a stride off centre.
        scan = self.manifest.scan
        inner[:, 2] = np.clip(inner[:, 2], *self.sides) * 2 ** self.rng.uniform(-0.6, 0.6, count)
        inner[:, 2] = np.maximum(inner[:, 2], self.sides[0] * 2**0.2)
        stride = inner[:, 2:] * self.net.context * scan.stride / scan.window
        inner[:, :2] += self.rng.uniform(-0.55, 0.55, (count, 2)) * stride * (1 + 2 * wide[:, None])
        return Places(objects.images, inner)

    def anywhere(self, count: int) -> Places:
        scenes, xy = self.corpus.anywhere(count, self.zone, self.rng)
        scan = self.manifest.scan
        odds = 0.35 ** np.arange(scan.levels)
        level = self.rng.choice(scan.scanned, len(xy), p=odds / odds.sum())
        side = scan.window * 2.0**level / self.manifest.nets[0].context
        return Places(scenes, self._moved(np.column_stack([xy, side]), 0, 0.3))

    def batch(self, count: int) -> Batch:
        """Objects, proposals and mined samples come first, in the order that `note` takes them."""
        places = [self.on_objects(round(count * OBJECTS))]
        if self.proposed:
            proposed, priorities = self.proposed
            share = PROPOSED if self.mined else PROPOSED + MINED
            some = proposed[priorities.draw(round(count * share), self.rng)]
            places.append(Places(some.scenes, self._moved(some.inner, 0.05, 0.1)))
        known = sum(map(len, places))
        mined = round(count * (MINED if self.proposed else 2 * MINED)) if self.mined else 0
        crops = self.crops(Places.join([*places, self.anywhere(count - mined - known)]))
        parts = [crops[:known], self._mined_crops(mined), crops[known:]] if mined else [crops]
        if self.recalled:
            pixels, labels = self.recalled
            rows = self.rng.integers(0, len(labels), round(count * RECALLED))
            parts.append(recalled := self._unboxed(pixels[rows], 1, labels[rows]))
            recalled.box[:], recalled.boxed[:] = NO_BOX * 2 / self.net.context, True
        return Batch.join(parts)

    def note(self, errors: Array) -> None:
        """How wrong the net was on each crop of the last batch."""
        errors = self.object_priorities.note(errors)
        for source in (self.proposed, self.mined):
            errors = source[1].note(errors) if source else errors

    def _squares(self, inner: Array) -> Array:
        squares = inner * [1, 1, self.net.context]
        if self.on_lattice:
            # The dense stage reads a level's own pixels, sharper than any that are interpolated.
            step = squares[:, 2] / self.net.size
            exact = 2 ** np.clip(np.round(np.log2(step)), 0, self.manifest.scan.depth - 1)
            snap = (self.rng.random(len(step)) < 0.5) & (np.abs(np.log2(step / exact)) <= 0.5)
            squares[snap, :2] = np.round(squares[snap, :2] / exact[snap, None]) * exact[snap, None]
            squares[snap, 2] = exact[snap] * self.net.size
        return np.asarray(squares)

    def crops(self, places: Places, augment: bool = True) -> Batch:
        corpus, count = self.corpus, len(places)
        squares = self._squares(places.inner)
        inner = squares / [1, 1, self.net.context]
        truth = corpus.truth
        rows, fits, doubtful = best_fits(
            places.scenes, inner, truth.boxes, truth.ignored, corpus.starts, self.sides
        )
        target = ramp(fits, self.fits)
        known = (corpus.zone(places.scenes, inner) == self.zone) & ~doubtful
        turns, upright = augmentation.turns(count, self.turned, self.rng)
        edges = augmentation.edges(count, self.rng)
        if not augment:
            turns[:], upright[:], edges[:, 2] = np.eye(2), True, np.inf

        corners = (truth.boxes[rows].reshape(-1, 2, 2) - squares[:, None, :2]) / squares[
            :, 2:, None
        ]
        corners = corners @ np.linalg.inv(turns).transpose(0, 2, 1)
        box = np.hstack([corners.min(axis=1), corners.max(axis=1)])
        # An edge leaves an object its centre and some more, and its box is what stays in view.
        centre = (boxes.centres(box) * edges[:, :2]).sum(axis=1)
        edges[:, 2] = np.maximum(edges[:, 2], np.where(fits > 0.1, centre + 0.06, -1))
        for side, (axis, sign) in enumerate(((0, -1), (1, -1), (0, 1), (1, 1))):
            cut = (edges[:, axis] == sign) & (not self.manifest.points)
            box[cut, side] = sign * np.minimum(sign * box[cut, side], edges[cut, 2])
        boxed = (rows != NOTHING) & (fits > self.fits[0]) & (upright | self.manifest.points)
        if self.manifest.points:
            box = boxes.around(boxes.centres(box), self.manifest.object_size / squares[:, 2:])

        pixels = corpus.pyramids.cut(places.scenes, squares, self.net.size, turns)
        if augment:
            augmentation.recolour(
                pixels, augmentation.tones(count, pixels.shape[3], self.rng), edges
            )
        return Batch(
            pixels,
            target.astype(np.float32),
            (known | (target > 0.9)).astype(np.float32),
            np.where(boxed[:, None], box, NO_BOX).astype(np.float32),
            boxed,
            np.maximum(truth.labels[rows], 0),
        )

    def _mined_crops(self, count: int) -> Batch:
        assert self.mined
        patches, priorities = self.mined
        side = patches.table[0, 0, 1]
        inner = np.tile(
            [side / 2, side / 2, side / PATCH_CONTEXT / self.manifest.nets[-1].context], (count, 1)
        )
        squares = self._moved(inner, 0.06, 0.12) * [1, 1, self.net.context]
        turns, _ = augmentation.turns(count, self.turned, self.rng)
        pixels = patches.cut(priorities.draw(count, self.rng), squares, self.net.size, turns)
        return self._unboxed(pixels, 0, np.zeros(count, np.int64))

    def _unboxed(self, pixels: Array, target: float, labels: Array) -> Batch:
        count = len(pixels)
        tones = augmentation.tones(count, pixels.shape[3], self.rng)
        augmentation.recolour(pixels, tones, augmentation.edges(count, self.rng))
        ones, box = np.ones(count, np.float32), np.tile(NO_BOX, (count, 1))
        return Batch(pixels, ones * target, ones, box, ones < 0, labels)
