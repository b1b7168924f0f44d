import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.ndimage import map_coordinates

from skysift.geometry import resampling, tiles
from skysift.geometry.pyramid import Pyramids
from skysift.schemas.manifest import Scan
from skysift.schemas.values import Rect


def noise(seed, *shape):
    return np.random.default_rng(seed).integers(0, 256, shape, np.uint8)


@given(st.sampled_from([1, 3, 5]), st.integers(1, 40), st.integers(1, 40))
def test_levels_are_rounded_means(bands, height, width):
    image = noise(0, height, width, bands)
    padded = np.pad(image, ((0, height % 2), (0, width % 2), (0, 0)))
    wanted = np.floor(padded.reshape(len(padded) // 2, 2, -1, 2, bands).mean(axis=(1, 3)) + 0.5)
    for pyramids in (Pyramids.of([image], 2), Pyramids.over([image], 2)):
        assert np.array_equal(pyramids.level(0, 1), wanted)


@pytest.mark.parametrize("bands", [1, 3, 5])
def test_each_band_is_cut_as_it_would_be_alone(bands):
    image, rng = noise(6, 90, 70, bands), np.random.default_rng(0)
    squares = np.column_stack([rng.uniform(0, 80, (50, 2)), rng.uniform(5, 60, 50)])
    cut = Pyramids.over([image], 3).cut(np.zeros(50, int), squares, 13)
    for band in range(bands):
        alone = Pyramids.of([image[..., [band] * 3]], 3).cut(np.zeros(50, int), squares, 13)
        assert np.array_equal(cut[..., band], alone[..., 1])


@given(st.floats(-10, 70), st.floats(-10, 50), st.floats(6, 26), st.floats(0, 6.3))
def test_cut_agrees_with_scipy(x, y, side, angle):
    image = noise(1, 40, 60, 3)
    turn = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
    got = Pyramids.of([noise(2, 9, 9, 3), image], 3).cut(
        np.array([1]), np.array([[x, y, side]]), 16, turn[None]
    )
    v, u = (np.mgrid[:16, :16] - 7.5) * side / 16
    at = [y - 0.5 + turn[1, 0] * u + turn[1, 1] * v, x - 0.5 + turn[0, 0] * u + turn[0, 1] * v]
    wanted = map_coordinates(image[..., 1].astype(float), at, order=1, mode="grid-constant")
    assert np.abs(got[0, ..., 1] - wanted).max() <= 2.5


def test_a_lattice_window_is_the_pixels_that_the_dense_stage_sees():
    scan, block = Scan(window=36, stride=8, first_level=1, levels=1), Rect(0, 0, 7, 5)
    pyramids = Pyramids.of([noise(3, 75, 101, 3)], scan.depth)
    region = pyramids.region(0, 1, tiles.pixels_under(scan, block))[0]
    crops = pyramids.cut(np.zeros(35, int), tiles.window_squares(scan, 1, block, np.arange(35)), 36)
    for index, crop in enumerate(crops):
        top, left = 8 * (index // 7), 8 * (index % 7)
        assert np.array_equal(crop, region[top : top + 36, left : left + 36])


@given(st.floats(0.3, 3), st.floats(0.3, 3), st.integers(0, 20), st.integers(0, 20))
def test_resampling_a_window_equals_that_window_of_the_whole(sx, sy, x, y):
    image, whole = noise(4, 100, 100, 3), Rect(0, 0, 100, 100)
    everything = resampling.resample(image, whole, Rect(0, 0, 30, 30), (sx, sy))
    rect = Rect(x, y, x + 9, y + 9)
    held = resampling.footprint(rect, (sx, sy)).within(whole)
    assert np.array_equal(
        resampling.resample(image[held.slices], held, rect, (sx, sy)), everything[rect.slices]
    )


@pytest.mark.parametrize(("scale", "method"), [(0.6, cv2.INTER_AREA), (1.5, cv2.INTER_LINEAR)])
def test_resampling_agrees_with_opencv(scale, method):
    image, side = noise(5, 100, 100, 3), round(100 * scale)
    got = resampling.resample(image, Rect(0, 0, 100, 100), Rect(0, 0, side, side), (scale, scale))
    assert (
        np.abs(got.astype(int) - cv2.resize(image, (side, side), interpolation=method)).max() <= 1
    )
