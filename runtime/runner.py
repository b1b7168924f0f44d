"""The activation path: windows go from stage to stage until their votes stop them."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from time import perf_counter

import numpy as np

from skysift.geometry import boxes, tiles
from skysift.geometry.sheets import Block, Sheet, pack
from skysift.geometry.suppression import suppress
from skysift.geometry.tiles import Tile
from skysift.runtime.backends import Backend, Levels, Tensor
from skysift.schemas.manifest import Manifest, Stage
from skysift.schemas.values import Array, Rect, Rows

OUTPUTS = ["kept", "votes_out", "accepted", "score", "label", "box"]
COUNTS = ("windows", "rejected", "accepted", "duplicates", "seconds")
WINDOWS, REJECTED, ACCEPTED, DUPLICATES, SECONDS = range(len(COUNTS))
CARRIED_AT_ONCE = 4096
"""Windows whose feature maps are held between stages."""


@dataclass
class Windows(Rows):
    """Windows that have not been rejected. Coordinates are working pixels of their image."""

    tiles: Array
    squares: Array
    """The window on the lattice that each began as."""
    views: Array
    """The square that the last stage looked at."""
    boxes: Array
    scores: Array
    labels: Array
    votes: Array
    """P of equation 7."""
    accepted: Array
    stages: Array
    """The last stage that each went through."""
    origins: Array
    """For the caller: a number that stays with the window."""

    @classmethod
    def fresh(cls, tile_numbers: Array, squares: Array, found: Array) -> "Windows":
        """Windows with no votes yet, whose boxes are `found`."""
        count = len(squares)
        floats, integers = np.zeros(count, np.float32), np.zeros(count, np.int64)
        return cls(
            tile_numbers, squares, squares, found, floats, integers, floats,
            np.zeros(count, bool), integers, np.arange(count),
        )  # fmt: skip

    @classmethod
    def none(cls) -> "Windows":
        return cls.fresh(np.zeros(0, np.int64), np.zeros((0, 3)), np.zeros((0, 4)))


@dataclass
class Visit:
    """One batch through one stage, window by window."""

    stage: int
    entered: Windows
    exits: Array
    """0 if undecided; otherwise the voter that stopped it, from 1, negative for a rejection."""
    log_odds: Array
    kept: Windows
    carry: Tensor
    """Of the kept windows; from the last stage, their features."""


@dataclass(frozen=True)
class Rules:
    vote_limit: float | None = None
    """O_lim; None is the model's own."""
    exits: int | None = None
    """How many stages, from the first, may stop a window. None is all."""
    drop_duplicates: bool = True


class Run:
    """A group of tiles on their way down the path. One thread owns it."""

    def __init__(
        self,
        manifest: Manifest,
        backend: Backend,
        group: Sequence[Tile],
        rules: Rules = Rules(),
        observe: Callable[[Visit], None] | None = None,
    ) -> None:
        self.manifest, self.backend, self.tiles = manifest, backend, group
        self.rules, self.observe = rules, observe
        self.levels: Levels = backend.load([tile.pixels for tile in group], manifest.scan.depth)
        self.corners = np.array([(*tile.rect[:2], 0) for tile in group], float)
        self.counts = np.zeros((len(manifest.stages), len(COUNTS)))

    def _limit(self, stage: int) -> Array:
        limit = self.manifest.vote_limit if self.rules.vote_limit is None else self.rules.vote_limit
        stops = self.rules.exits is None or stage < self.rules.exits
        return np.array(limit if stops else math.inf, np.float32)

    def _infer(self, number: int, inputs: dict[str, Tensor], carry: bool) -> dict[str, Tensor]:
        outputs = OUTPUTS + ["carry_out"] * carry + ["exit", "log_odds"] * bool(self.observe)
        start = perf_counter()
        out = self.backend.run(number, inputs | {"limit": self._limit(number)}, outputs)
        self.counts[number, SECONDS] += perf_counter() - start
        return out

    def _after(
        self, number: int, kept: Windows, out: dict[str, Tensor], rows: Array | slice, entered: int
    ) -> Windows:
        """Bring the kept windows up to date. `rows` are theirs in `out`; the rest is padding."""
        kept.boxes = boxes.placed(out["box"][rows], kept.views)
        kept.scores, kept.labels = out["score"][rows], out["label"][rows]
        kept.votes, kept.accepted = out["votes_out"][rows], out["accepted"][rows]
        kept.stages = np.full(count := len(kept), number)
        self.counts[number, :DUPLICATES] += (
            entered,
            entered - count,
            kept.accepted.sum(),
        )
        return kept

    def _blocks(self) -> Iterator[Block]:
        """Every block of the lattice that has data."""
        scan = self.manifest.scan
        for number, tile in enumerate(self.tiles):
            for level in scan.scanned:
                lattice = tiles.lattice(scan, level, tile.core)
                for block in tiles.split_evenly(lattice, self.backend.block // scan.stride):
                    if tile.valid is not None:
                        under = Rect(*(edge << level for edge in tiles.pixels_under(scan, block)))
                        under = under.within(tile.rect).shift(-tile.rect.x0, -tile.rect.y0)
                        if not tile.valid[under.slices].any():
                            continue
                    yield Block(number, level, block)

    def _pixels(self, sheet: Sheet) -> Tensor:
        scan, parts = self.manifest.scan, []
        for tile, level, windows in sheet.blocks:
            x0, y0 = self.tiles[tile].rect[:2]
            rect = tiles.pixels_under(scan, windows).shift(-(x0 >> level), -(y0 >> level))
            parts.append((tile, level, rect))
        return self.levels.regions(parts, [top * scan.stride for top in sheet.tops])

    def screen(self) -> Windows:
        """The dense stage: every window of the lattice, with convolutions shared."""
        scan, parts = self.manifest.scan, []
        for sheet in pack(scan, self._blocks(), self.backend.sheet // scan.stride**2):
            out = self._infer(0, {"pixels": self._pixels(sheet)}, False)
            rows, numbers, squares = sheet.locate(out["kept"])
            kept = Windows.fresh(numbers, squares, np.empty((len(rows), 4)))
            parts.append(self._after(0, kept, out, rows, sheet.windows))
            if self.observe:
                rows, numbers, squares = sheet.locate(np.arange(len(out["exit"])))
                entered = Windows.fresh(numbers, squares, np.empty((len(rows), 4)))
                exits, log_odds = out["exit"][rows], out["log_odds"][rows]
                self.observe(Visit(0, entered, exits, log_odds, parts[-1], None))
        return Windows.join(parts or [Windows.none()])

    def _stage(
        self, number: int, windows: Windows, carry: Tensor, rows: Array, carries: bool
    ) -> tuple[Windows, Tensor, Array]:
        """Run windows in full batches. `rows` are theirs in `carry`; the same pair is returned."""
        stage, backend = self.manifest.stages[number], self.backend
        parts, carried, carried_rows, held = [], [], [], 0
        size = self.manifest.nets[stage.net].size
        for start in range(0, len(windows), full := backend.batch(size)):
            batch = windows[start : start + full]
            count = len(batch)
            fill = np.minimum(np.arange(backend.padded(count)), count - 1)
            inputs = {"votes": batch.votes[fill]}
            if stage.reads == "carry":
                inputs["carry"] = backend.take(carry, rows[start + fill])
            else:
                squares = (batch.views - self.corners[batch.tiles])[fill]
                inputs["pixels"] = self.levels.cut(batch.tiles[fill], squares, size)
            out = self._infer(number, inputs, carries or bool(self.observe))
            kept = out["kept"][out["kept"] < count]
            parts.append(self._after(number, batch[kept], out, slice(len(kept)), count))
            if carries:
                carried.append(out["carry_out"])
                carried_rows.append(held + np.arange(len(kept)))
                held += len(out["kept"])
            if self.observe:
                exits, log_odds = out["exit"][:count], out["log_odds"][:count]
                self.observe(Visit(number, batch, exits, log_odds, parts[-1], out["carry_out"]))
        if not carries:
            return Windows.join(parts), None, rows
        return Windows.join(parts), backend.join(carried), np.concatenate(carried_rows)

    def _chain(self, chain: list[int], windows: Windows) -> Iterator[Windows]:
        """A stage that cuts pixels, and those that go on from its feature maps."""
        first = self.manifest.stages[chain[0]]
        if first.reads == "box":
            context = self.manifest.nets[first.net].context
            windows = replace(windows, views=boxes.recut(windows.boxes, context, windows.squares))
        for start in range(0, len(windows), CARRIED_AT_ONCE):
            going, carry, rows = windows[start : start + CARRIED_AT_ONCE], None, np.zeros(0, int)
            for number in chain:
                going, carry, rows = self._stage(number, going, carry, rows, number != chain[-1])
                if number != chain[-1]:
                    yield going[going.accepted]
                    going, rows = going[~going.accepted], rows[~going.accepted]
                if not len(going):
                    break
            yield going

    def _distinct(self, number: int, windows: Windows) -> Windows:
        overlap = self.manifest.stages[number].duplicates
        if overlap is None or not self.rules.drop_duplicates:
            return windows
        cells = tiles.cells(self.manifest.scan, windows.tiles, windows.squares)
        kept = windows[suppress(windows.boxes, windows.scores, overlap, cells)]
        self.counts[number, DUPLICATES] += (~windows.accepted).sum() - (~kept.accepted).sum()
        return kept

    def follow(self, windows: Windows, chains: slice = slice(None)) -> Windows:
        """The later stages, or only some of the runs of them that each start from pixels.

        What comes back was accepted, or was undecided at the end.
        """
        for chain in _chains(self.manifest.stages)[chains]:
            if not len(windows):
                break
            windows = self._distinct(chain[0] - 1, windows)
            done = []
            if windows.accepted.any():
                done, windows = [windows[windows.accepted]], windows[~windows.accepted]
            windows = Windows.join([*done, *self._chain(chain, windows)])
        return windows

    def finish(self) -> Windows:
        """The whole path, tile by tile, with boxes clipped and none centred on nodata."""
        windows = self.follow(self.screen())
        rects = np.array([tile.rect for tile in self.tiles])[windows.tiles]
        windows.boxes = np.clip(windows.boxes, rects[:, (0, 1, 0, 1)], rects[:, (2, 3, 2, 3)])
        sound = boxes.sizes(windows.boxes).min(axis=1) > 0
        for number, tile in enumerate(self.tiles):
            if tile.valid is not None:
                own = windows.tiles == number
                sound[own] &= tile.shows(windows.boxes[own])
        return windows[np.flatnonzero(sound)[np.argsort(windows.tiles[sound], kind="stable")]]


def _chains(stages: Sequence[Stage]) -> list[list[int]]:
    chains: list[list[int]] = []
    for number, stage in enumerate(stages[1:], 1):
        if stage.reads == "carry":
            chains[-1].append(number)
        else:
            chains.append([number])
    return chains


def stage_table(manifest: Manifest, counts: Array) -> list[dict[str, float]]:
    """`Run.counts`, summed over any number of runs, as one record a stage."""
    return [
        {
            "stage": number + 1,
            **{name: int(value) for name, value in zip(COUNTS[:SECONDS], row, strict=False)},
            "seconds": round(float(row[SECONDS]), 4),
            "multiply_adds": int(row[WINDOWS]) * stage.multiply_adds,
        }
        for number, (stage, row) in enumerate(zip(manifest.stages, counts, strict=True))
    ]
