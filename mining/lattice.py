"""The positions of a scene that are neither visited nor discarded: S_n without V_n.

A bit stands for each position, in cells of 8 × 8 that fill one 64-bit word, row by row. A list of
the cells that may still have a bit set makes a uniform draw take amortised constant time.
"""

import numpy as np

from skysift.geometry.jit import compiled
from skysift.schemas.values import Array

ONE = np.uint64(1)


@compiled
def next_random(streams: Array, scene: int) -> np.uint64:
    """SplitMix64. Each scene has its own stream, so its visits do not depend on its shard."""
    streams[scene] += np.uint64(0x9E3779B97F4A7C15)
    z = streams[scene]
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.uint64(z ^ (z >> np.uint64(31)))


@compiled
def next_uniform(streams: Array, scene: int) -> float:
    return float(next_random(streams, scene) >> np.uint64(11)) * 2.0**-53


def pack(free: Array) -> Array:
    """The cells of a (height, width) boolean array."""
    rows = np.packbits(free, axis=1, bitorder="little")
    whole = np.zeros((-(-len(rows) // 8) * 8, rows.shape[1]), np.uint8)
    whole[: len(rows)] = rows
    cells = whole.reshape(len(whole) // 8, 8, rows.shape[1]).transpose(0, 2, 1)
    return np.ascontiguousarray(cells).reshape(-1).view("<u8")


@compiled
def _ones(word: np.uint64) -> int:
    word = word - ((word >> ONE) & np.uint64(0x5555555555555555))
    pairs = np.uint64(0x3333333333333333)
    word = (word & pairs) + ((word >> np.uint64(2)) & pairs)
    word = (word + (word >> np.uint64(4))) & np.uint64(0x0F0F0F0F0F0F0F0F)
    return int(np.int64((word * np.uint64(0x0101010101010101)) >> np.uint64(56)))


@compiled
def take(
    cells: Array, live: Array, first: int, count: int, width: int, streams: Array, scene: int
) -> tuple[int, int, int]:
    """Draw a free position uniformly and mark it: x, y, and how many cells are still listed.

    The scene's cells start at `first`, and so does its list of `count` live ones. At least one
    position must be free.
    """
    while True:
        random = next_random(streams, scene)
        slot = first + np.int64(((random >> np.uint64(32)) * np.uint64(count)) >> np.uint64(32))
        cell, bit = live[slot], random & np.uint64(63)
        word = cells[first + cell]
        if word == 0:
            count -= 1
            live[slot] = live[first + count]
        elif (word >> bit) & ONE:
            cells[first + cell] = word ^ (ONE << bit)
            across = (width + 7) >> 3
            x, y = np.int64(bit) & 7, np.int64(bit) >> 3
            return int(cell % across * 8 + x), int(cell // across * 8 + y), count


@compiled
def discard(
    cells: Array, first: int, height: int, width: int, x: int, y: int, radius: float
) -> int:
    """Mark every position within `radius` of (x, y); return how many were free."""
    across = (width + 7) >> 3
    reach = int(min(radius, height + width))
    marked = 0
    for row in range(max(0, y - reach), min(height, y + reach + 1)):
        half = int(min(np.sqrt(radius * radius - (row - y) ** 2), width))
        left, right = max(0, x - half), min(width - 1, x + half)
        for column in range(left >> 3, (right >> 3) + 1):
            low, high = max(left - 8 * column, 0), min(right - 8 * column, 7)
            bits = np.uint64((2 << high) - (1 << low)) << np.uint64(row % 8 * 8)
            at = first + (row >> 3) * across + column
            hit = cells[at] & bits
            if hit:
                cells[at] ^= hit
                marked += _ones(hit)
    return marked
