"""What layers cost: by the paper's equations 1 to 3, and in true multiply-adds."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from skysift.schemas.manifest import Layer, Manifest, Net, Svm
from skysift.schemas.values import Array


class Shape(NamedTuple):
    maps: int
    side: int

    @property
    def size(self) -> int:
        """Equation 1."""
        return self.maps * self.side**2


def after(shape: Shape, layer: Layer) -> Shape:
    if layer.kind == "full":
        return Shape(layer.maps, 1)
    side = (shape.side + 2 * layer.pad - layer.kernel) // layer.stride + 1
    return Shape(layer.maps or shape.maps, side)


def walk(shape: Shape, layers: Sequence[Layer]) -> Iterator[tuple[Layer, Shape, Shape]]:
    """Each layer with the shapes that enter and leave it."""
    for layer in layers:
        yield layer, shape, (shape := after(shape, layer))


def block_shapes(net: Net, bands: int) -> list[tuple[Shape, Shape, Shape]]:
    """For each block: its input, the end of its trunk, and what its SVMs read."""
    shapes, shape = [], Shape(bands, net.size)
    for block in net.blocks:
        ends = [end for _, _, end in walk(shape, block.trunk + block.side)]
        shapes.append((shape, shape := ends[len(block.trunk) - 1], ends[-1]))
    return shapes


def paper_costs(shape: Shape, layers: Sequence[Layer]) -> list[int]:
    """The terms of equation 2, which takes no account of stride."""
    return [layer.kernel**2 * before.size * layer.maps for layer, before, _ in walk(shape, layers)]


def multiply_adds(shape: Shape, layers: Sequence[Layer]) -> list[int]:
    return [
        before.size * layer.maps
        if layer.kind == "full"
        else layer.kernel**2 * before.maps * layer.maps * end.side**2
        for layer, before, end in walk(shape, layers)
    ]


def relative_costs(net: Net, bands: int, true: bool = False) -> Array:
    """Equation 3 after each layer with weights: by equation 2, or by `true` multiply-adds."""
    layers = [layer for block in net.blocks for layer in block.trunk]
    terms = np.array((multiply_adds if true else paper_costs)(Shape(bands, net.size), layers))
    return np.asarray(np.cumsum(terms[terms > 0]) / terms.sum())


def maps_read(svms: Sequence[Svm], number: int, block: int) -> set[int]:
    """The maps of a block that an SVM needs, itself or through the SVMs that it reads."""
    svm = svms[number]
    own = set(svm.maps) if svm.block == block else set()
    return own.union(*(maps_read(svms, other, block) for other in svm.inputs))


def path_costs(manifest: Manifest, true: bool = False) -> Array:
    """For a path through one net, the share of the net that is computed by each voter's turn.

    As the paper counts: of a block's last layer, only the maps read so far.
    """
    (net,) = manifest.nets
    shapes = block_shapes(net, len(manifest.imagery.bands))
    terms = [
        [cost for cost in (multiply_adds if true else paper_costs)(start, block.trunk) if cost]
        for block, (start, _, _) in zip(net.blocks, shapes, strict=True)
    ]
    read: list[set[int]] = [set() for _ in net.blocks]
    costs = []
    for voter in (voter for stage in manifest.stages for voter in stage.voters):
        block = manifest.svms[voter.svm].block
        read[block] |= maps_read(manifest.svms, voter.svm, block)
        unread = terms[block][-1] * (1 - len(read[block]) / shapes[block][2].maps)
        costs.append(sum(map(sum, terms[: block + 1])) - unread)
    return np.asarray(np.array(costs) / sum(map(sum, terms)))


def cutting_cost(size: int) -> int:
    """Cutting a window and keeping its books, as the multiply-adds that take as long on a CPU."""
    return 200 * size**2 + 100_000


CALL_COST = 10_000_000
"""Starting one stage's graph, in the same unit."""
