"""Small blocks of the lattice, one below the other, so that a dense graph takes them in one call.

The windows that straddle two blocks are computed too, and then dropped.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from skysift.schemas.manifest import Scan
from skysift.schemas.values import Array, Rect

SPARE_WINDOWS = 400
"""Windows that take about as long as a call. A sheet wastes no more on a narrow block."""


class Block(NamedTuple):
    tile: int
    level: int
    windows: Rect
    """Columns and rows of the level's lattice."""


@dataclass
class Sheet:
    scan: Scan
    columns: int
    blocks: list[Block] = field(default_factory=list)
    tops: list[int] = field(default_factory=list)
    """The row of windows at which each block starts."""

    @property
    def rows(self) -> int:
        return self.tops[-1] + self.blocks[-1].windows.height

    @property
    def windows(self) -> int:
        """Those that belong to a block."""
        return sum(block.windows.width * block.windows.height for block in self.blocks)

    def add(self, block: Block) -> None:
        gap = (self.scan.window - 1) // self.scan.stride
        self.tops.append(self.rows + gap if self.blocks else 0)
        self.blocks.append(block)

    def locate(self, index: Array) -> tuple[Array, Array, Array]:
        """Of these windows, numbered row by row: which lie in a block, their tiles and squares."""
        row, column = np.divmod(index, self.columns)
        table = np.array([(b.tile, b.level, *b.windows) for b in self.blocks])
        own = np.searchsorted(self.tops, row, "right") - 1
        tile, level, x0, y0, x1, y1 = table[own].T
        x, y = column + x0, row - np.array(self.tops)[own] + y0
        step, real = self.scan.stride << level, np.flatnonzero((x < x1) & (y < y1))
        squares = np.column_stack([(x + 0.5) * step, (y + 0.5) * step, self.scan.window << level])
        return real, tile[real], squares[real]


def pack(scan: Scan, blocks: Iterable[Block], most: int) -> Iterator[Sheet]:
    """Sheets of at most about so many windows. A larger block has one to itself."""
    sheet = None
    for block in sorted(blocks, key=lambda block: -block.windows.width):
        width, height = block.windows.width, block.windows.height
        if sheet and (
            (sheet.rows + height) * sheet.columns > most
            or (sheet.columns - width) * height > SPARE_WINDOWS
        ):
            yield sheet
            sheet = None
        sheet = sheet or Sheet(scan, width)
        sheet.add(block)
    if sheet:
        yield sheet
