"""A sum tree (section 2.3): draw in proportion to weights, and change one, in O(log N).

The tree is an array. Node i has the children 2i and 2i + 1, and the second half holds the weights.
"""

import numpy as np

from skysift.geometry.jit import compiled
from skysift.schemas.values import Array


@compiled
def build(weights: Array) -> Array:
    leaves = 1
    while leaves < len(weights):
        leaves *= 2
    tree = np.zeros(2 * leaves)
    tree[leaves : leaves + len(weights)] = weights
    for node in range(leaves - 1, 0, -1):
        tree[node] = tree[2 * node] + tree[2 * node + 1]
    return tree


@compiled
def total(tree: Array) -> float:
    return float(tree[1])


@compiled
def update(tree: Array, item: int, weight: float) -> None:
    node = len(tree) // 2 + item
    tree[node] = weight
    while node > 1:
        node //= 2
        # Summed afresh: adding differences would leave weight on a tree that should be empty.
        tree[node] = tree[2 * node] + tree[2 * node + 1]


@compiled
def draw(tree: Array, uniform: float) -> int:
    """The item that a number from [0, 1) selects; never one of no weight."""
    target = uniform * tree[1]
    node = 1
    while node < len(tree) // 2:
        node *= 2
        if target >= tree[node] and tree[node + 1] > 0:
            target -= tree[node]
            node += 1
    return node - len(tree) // 2
