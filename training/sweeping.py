"""Running the nets over whole scenes in Torch, before there are graphs to run."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from skysift.formats.scenes import TRAINING
from skysift.geometry import boxes, tiles
from skysift.geometry.suppression import suppress
from skysift.schemas.values import Array, Rows
from skysift.training.corpus import Corpus
from skysift.training.network import BATCH, Network, Reading
from skysift.training.sampler import Places

BLOCK_WINDOWS = 128
SWEPT_WINDOWS = 1_500_000
"""At most so many windows are looked through for proposals at a time."""


@dataclass
class Lattice(Rows):
    scenes: Array
    squares: Array


def sweep(
    network: Network, corpus: Corpus, scenes: Array, zone: int
) -> Iterator[tuple[Lattice, Reading]]:
    """The first net, dense, on every window of a zone, block by block."""
    scan = network.manifest.scan
    blocks = [
        (scene, level, block)
        for scene in scenes
        for level in scan.scanned
        for block in tiles.split_evenly(
            tiles.lattice(scan, level, corpus.tile(scene).core), BLOCK_WINDOWS
        )
    ]
    regions = (corpus.pyramids.region(s, k, tiles.pixels_under(scan, b)) for s, k, b in blocks)
    for (scene, level, block), reading in zip(blocks, network.read(0, regions), strict=True):
        squares = tiles.window_squares(scan, level, block, np.arange(len(reading)))
        windows = Lattice(np.full(len(squares), scene), squares)
        inside = corpus.zone(windows.scenes, squares) == zone
        yield windows[inside], reading[inside]


def read_squares(
    network: Network, net: int, corpus: Corpus, scenes: Array, squares: Array
) -> Reading:
    size = network.manifest.nets[net].size
    crops = (
        corpus.pyramids.cut(scenes[i : i + BATCH], squares[i : i + BATCH], size)
        for i in range(0, max(len(scenes), 1), BATCH)
    )
    return Reading.join(list(network.read(net, crops)))


def propose(network: Network, corpus: Corpus, rng: np.random.Generator) -> tuple[Places, Places]:
    """The training windows that the first net likes best: as they lie, and at their own boxes."""
    manifest = network.manifest
    scenes = rng.permutation(corpus.scenes_of(TRAINING))
    sizes = corpus.pyramids.table[scenes, manifest.scan.first_level, 1:].prod(axis=1)
    scenes = scenes[np.cumsum(sizes) - sizes < SWEPT_WINDOWS * manifest.scan.stride**2]
    parts = [
        (windows, reading.logits[:, 0], reading.boxes[:, 0])
        for windows, reading in sweep(network, corpus, scenes, TRAINING)
    ]
    windows = Lattice.join([part[0] for part in parts])
    logits, relative = (np.concatenate([part[i] for part in parts]) for i in (1, 2))
    objects = np.isin(corpus.objects_of(TRAINING).images, scenes).sum()
    best = np.argsort(-logits, kind="stable")[: int(0.03 * len(logits)) + 6 * objects + 100]
    windows, found = windows[best], boxes.placed(relative[best], windows.squares[best])
    kept = suppress(found, logits[best], 0.6, windows.scenes)
    inner = np.column_stack([boxes.centres(found), boxes.longer_sides(found)])
    lying = windows.squares / [1, 1, manifest.nets[0].context]
    return Places(windows.scenes, lying), Places(windows.scenes, inner)[kept]
