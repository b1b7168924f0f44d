"""Octave pyramids of byte images, and the one function that cuts windows from them.

Everything outside an image is 0, as is nodata: the nets meet both as the same black.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from skysift.geometry.jit import compiled
from skysift.geometry.lanes import LANES, RUN, mix_pixels, mix_rows, move
from skysift.schemas.values import Array, Rect

SUBPIXELS = 256
"""Windows are sampled at whole 256ths of a pixel, so every device gives the same bytes."""

Region = tuple[int, int, Rect]
"""An image, one of its levels, and a rectangle of that level, which may reach outside it."""


def layout(shapes: Sequence[tuple[int, ...]], depth: int) -> tuple[Array, int]:
    """Place each level of each image in one run of pixels.

    Returns (images, depth, 3) first pixel, height and width, and the pixels in all.
    """
    table = np.empty((len(shapes), depth, 3), np.int64)
    end = 0
    for i, (height, width, *_) in enumerate(shapes):
        for level in range(depth):
            table[i, level] = end, height, width
            end += height * width
            height, width = (height + 1) // 2, (width + 1) // 2
    return table, end


@compiled
def _halve(rows: Array, out: Array, bands: tuple[int, ...]) -> None:
    wide, length = np.uint64(len(bands)), np.uint64(rows.shape[1])
    sums = np.zeros(rows.shape[1] + 2 * len(bands), np.uint16)
    means = np.zeros(rows.shape[1] + LANES, np.uint8)
    packed = np.empty(out.shape[1] + LANES, np.uint8)
    for y in range(len(out)):
        upper, lower = rows[2 * y], rows[min(2 * y + 1, len(rows) - 1)]
        inside = np.uint8(255 if 2 * y + 1 < len(rows) else 0)
        for i in range(length):
            sums[i] = upper[i] + (lower[i] & inside)
        # Twice the means that are wanted, since only a run with no gaps vectorises.
        for i in range(length):
            means[i] = np.uint16(sums[i] + sums[i + wide] + 2) >> 2
        for x in range(out.shape[1] // len(bands)):
            for band in range(0, len(bands), LANES):
                move(packed, x * len(bands) + band, means, 2 * x * len(bands) + band)
        row = out[y]
        for i in range(np.uint64(len(row))):
            row[i] = packed[i]


def halve(pixels: Array, out: Array) -> None:
    """The rounded mean of each 2×2 pixels; an odd last row or column is averaged with black."""
    _halve(pixels.reshape(len(pixels), -1), out.reshape(len(out), -1), (0,) * out.shape[2])


def plan(table: Array, images: Array, squares: Array, size: int) -> tuple[Array, Array]:
    """Where to sample squares, given in level 0 pixels, at size × size.

    Returns the table's row for the level that suits each, and (N, 3) centre and step in that
    level's pixels.
    """
    step = squares[:, 2] / size
    level = np.clip(np.floor(np.log2(step) + 0.25), 0, table.shape[1] - 1).astype(np.int64)
    frames = np.column_stack([squares[:, :2], step]) * (0.5**level)[:, None]
    return table[images, level], frames


@compiled
def _fixed(position: float) -> int:
    return int(np.floor(position * SUBPIXELS + 0.5))


@compiled
def _sample(
    base: Array,
    buffer: Array,
    levels: Array,
    frames: Array,
    turns: Array,
    size: int,
    bands: tuple[int, ...],
) -> Array:
    """`bands` is any tuple that long: its length is a constant to numba, which unrolls the loop."""
    into = np.empty(len(frames) * size * size * len(bands) + LANES, np.uint8)
    at, wide = np.uint64(0), np.uint64(len(bands))  # unsigned, to spare the test for negatives
    xs, ys = np.empty(size, np.int64), np.empty(size, np.int64)
    offsets, shares = np.empty(size, np.uint64), np.empty(size, np.int32)
    line = np.zeros(4 * size * len(bands) + RUN, np.uint16)
    for n in range(len(frames)):
        first, height, width = levels[n, 0], levels[n, 1], levels[n, 2]
        flat = (base if first < len(base) else buffer).reshape(-1)
        first -= 0 if first < len(base) else len(base)
        cx, cy, step = frames[n, 0], frames[n, 1], frames[n, 2]
        below = np.uint64(width) * wide
        for column in range(size):
            u = (column + 0.5 - size / 2) * step
            xs[column] = _fixed(cx - 0.5 + u * turns[n, 0, 0])
            ys[column] = _fixed(u * turns[n, 1, 0])
        upright = turns[n, 0, 1] == 0 and turns[n, 1, 0] == 0
        left, right = min(xs[0], xs[-1]) >> 8, (max(xs[0], xs[-1]) >> 8) + 2
        separable = upright and left >= 0 and right <= width and right - left <= 4 * size
        for column in range(size):
            offsets[column] = ((xs[column] >> 8) - left) * len(bands)
            shares[column] = xs[column] & 255
        for row in range(size):
            v = (row + 0.5 - size / 2) * step
            row_x, row_y = _fixed(v * turns[n, 0, 1]), _fixed(cy - 0.5 + v * turns[n, 1, 1])
            upper_row = (first + (row_y >> 8) * width + left) * len(bands)
            lower_row, length = upper_row + width * len(bands), (right - left) * len(bands)
            if separable and 0 <= row_y >> 8 < height - 1 and lower_row + length + RUN <= len(flat):
                # The same sums as below, but two rows are blended at once, which vectorises.
                for i in range(0, length, RUN):
                    mix_rows(line, i, flat, upper_row + i, lower_row + i, row_y & 255)
                for column in range(np.uint64(size)):
                    for band in range(0, len(bands), LANES):
                        p = offsets[column] + np.uint64(band)
                        mix_pixels(into, at + np.uint64(band), line, p, p + wide, shares[column])
                    at += wide
                continue
            for column in range(size):
                x, y = xs[column] + row_x, ys[column] + row_y
                x0, y0, fx, fy = x >> 8, y >> 8, x & 255, y & 255
                w11 = fx * fy
                w01, w10 = (fx << 8) - w11, (fy << 8) - w11
                w00 = 65536 - w01 - w10 - w11
                start = (first + y0 * width + x0) * len(bands)
                if np.uint64(x0) < np.uint64(width - 1) and np.uint64(y0) < np.uint64(height - 1):
                    for band in range(len(bands)):
                        p = np.uint64(start + band)
                        upper = w00 * flat[p] + w01 * flat[p + wide]
                        lower = w10 * flat[p + below] + w11 * flat[p + below + wide]
                        into[at + np.uint64(band)] = (upper + lower + 32768) >> 16
                else:
                    near, far = 0 <= x0 < width, -1 <= x0 < width - 1
                    top, bottom = 0 <= y0 < height, -1 <= y0 < height - 1
                    for band in range(len(bands)):
                        q = start + band
                        r = q + width * len(bands)
                        total = w00 * flat[q] if top and near else 0
                        total += w01 * flat[q + len(bands)] if top and far else 0
                        total += w10 * flat[r] if bottom and near else 0
                        total += w11 * flat[r + len(bands)] if bottom and far else 0
                        into[at + np.uint64(band)] = (total + 32768) >> 16
                at += wide
    return into[:-LANES].reshape(len(frames), size, size, len(bands))


@dataclass
class Pyramids:
    """The pyramids of several images in one buffer, so that one call cuts from all of them."""

    buffer: Array
    """(pixels, bands) bytes."""
    table: Array
    base: Array
    """Pixels that count as coming before the buffer's: none, or an image that was not copied."""

    @classmethod
    def build(
        cls,
        shapes: Sequence[tuple[int, ...]],
        images: Iterable[Array],
        depth: int,
        allocate: Callable[[tuple[int, int]], Array] = lambda shape: np.empty(shape, np.uint8),
    ) -> "Pyramids":
        """`images` are (height, width, bands) bytes and may be decoded one by one as they come."""
        table, pixels = layout(shapes, depth)
        self = cls(buffer := allocate((pixels, shapes[0][2])), table, buffer[:0])
        for i, image in enumerate(images):
            self.level(i, 0)[:] = image
            self._shrink(i)
        return self

    def _shrink(self, image: int) -> None:
        for level in range(1, self.table.shape[1]):
            halve(self.level(image, level - 1), self.level(image, level))

    @classmethod
    def of(cls, images: Sequence[Array], depth: int) -> "Pyramids":
        return cls.build([image.shape for image in images], images, depth)

    @classmethod
    def over(cls, images: Sequence[Array], depth: int) -> "Pyramids":
        """As `of`, but a lone image is read where it lies, and must not change meanwhile."""
        image, *others = images
        if others or not (image.flags.c_contiguous and image.flags.writeable):
            return cls.of(images, depth)  # numba would compile anew for another kind of array
        table, pixels = layout([image.shape], depth)
        base = image.reshape(-1, image.shape[2])
        self = cls(np.empty((pixels - len(base), base.shape[1]), np.uint8), table, base)
        self._shrink(0)
        return self

    def level(self, image: int, level: int) -> Array:
        first, height, width = self.table[image, level].tolist()
        pixels = self.base if first < len(self.base) else self.buffer[first - len(self.base) :]
        return pixels[: height * width].reshape(height, width, -1)

    def regions(self, parts: Sequence[Region], tops: Sequence[int]) -> Array:
        """(1, height, width, bands): rectangles, the widest first, that start at these rows."""
        shape = 1, tops[-1] + parts[-1][2].height, parts[0][2].width, self.buffer.shape[1]
        out = np.zeros(shape, np.uint8)
        for (image, level, rect), top in zip(parts, tops, strict=True):
            pixels = self.level(image, level)
            inside = rect.within(Rect(0, 0, pixels.shape[1], pixels.shape[0]))
            if not inside.empty:
                out[0][inside.shift(-rect.x0, top - rect.y0).slices] = pixels[inside.slices]
        return out

    def region(self, image: int, level: int, rect: Rect) -> Array:
        return self.regions([(image, level, rect)], [0])

    def cut(self, images: Array, squares: Array, size: int, turns: Array | None = None) -> Array:
        """(N, size, size, bands) bytes: each square, sampled bilinearly.

        `turns` (N, 2, 2) takes offsets in the result to offsets in the image, for augmentation.
        """
        if turns is None:
            turns = np.eye(2)[None].repeat(len(squares), 0)
        levels, frames = plan(self.table, images, squares, size)
        bands = (0,) * self.buffer.shape[1]
        return _sample(self.base, self.buffer, levels, frames, turns, size, bands)
