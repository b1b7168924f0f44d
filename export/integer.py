"""A stage whose layers work in 8-bit integers, which a CPU does in half the time or less.

No imagery is needed to choose the scales: a layer's normalisation holds each map's mean and spread.
"""

import numpy as np
from scipy.special import ndtr
from torch import nn

from skysift.export.stage import StageBuilder
from skysift.schemas.manifest import Layer
from skysift.schemas.values import Array
from skysift.training.cnn import INPUT_SCALE, Unit
from skysift.training.costs import Shape, walk
from skysift.training.network import Network
from skysift.training.pruning import Work

LARGEST_WEIGHT = 63
"""Without VNNI, x86 adds two products in 16 bits; any more could saturate, on those CPUs alone."""
SPREADS = 12
"""A map's byte of 255 stands for so many standard deviations above its mean."""
TYPICAL_BYTE = 110
TO_MAPS, TO_PIXELS = [0, 3, 1, 2], [0, 2, 3, 1]


def can_be_integer(network: Network) -> bool:
    """Every stage must start from pixels: feature maps are carried as floats."""
    return network.cnns[0].runs_dense and all(
        stage.reads != "carry" for stage in network.manifest.stages
    )


def _rounded(exact: Array) -> Array:
    """Whole numbers whose errors cancel over each map's taps, and then over the maps.

    `exact` is (out, taps, maps). Neighbouring pixels are much alike, so errors of one sign would
    let brightness leak into filters that are blind to it.
    """
    low = np.floor(exact)
    ups = np.diff((exact - low).sum(axis=1).cumsum(axis=1).round(), axis=1, prepend=0)
    ranks = np.argsort(np.argsort(low - exact, axis=1, kind="stable"), axis=1)
    return np.asarray(low + (ranks < ups[:, None]))


class IntegerStageBuilder(StageBuilder):
    """Maps are bytes laid out (windows, height, width, maps), as onnxruntime computes them.

    ONNX wants maps first, so each layer stands between two transposes that onnxruntime cancels.
    """

    def __init__(self, network: Network, number: int, work: Work) -> None:
        super().__init__(network, number, work)
        bands = len(self.manifest.imagery.bands)
        self.units = {"pixels": (np.full(bands, INPUT_SCALE), np.full(bands, TYPICAL_BYTE))}
        """By tensor: what one step of each map's bytes stands for, and their mean."""

    def _conv(self, x: str, whole: Array, steps: Array, bias: Array, strides: list[int]) -> str:
        """`whole` weights (out, height, width, in), in `steps`. Saturation is the ReLU."""
        g = self.g
        plain = 1.0, g.constant(np.uint8(0))
        y = g(
            "QLinearConv",
            g("Transpose", x, perm=TO_MAPS),
            *plain,
            g.constant(whole.transpose(TO_MAPS).astype(np.int8)),
            steps,
            g.constant(np.zeros(len(steps), np.int8)),
            *plain,
            g.constant(bias.astype(np.int32)),
            strides=strides,
        )
        return g("Transpose", y, perm=TO_PIXELS)

    def _layer(self, x: str, layer: Layer, before: Shape, unit: Unit) -> str:
        g, (weights, bias), (step, mean) = self.g, unit.folded(), self.units[x]
        centre, spread = (p.numpy(force=True) for p in (unit.norm.bias, unit.norm.weight.abs()))
        spread = np.maximum(spread, 1e-3)
        out_step = (np.maximum(centre, 0) + SPREADS * spread) / 255
        side = before.side if layer.kind == "full" else layer.kernel
        weights = weights.reshape(layer.maps, before.maps, side, side).transpose(TO_PIXELS)
        weights = weights.reshape(layer.maps, -1, before.maps) * step / out_step[:, None, None]
        steps = np.maximum(np.abs(weights).max(axis=(1, 2)), 1e-4) / LARGEST_WEIGHT
        exact = weights / steps[:, None, None]
        whole = (_rounded(exact) if x == "pixels" else exact.round()).clip(
            -LARGEST_WEIGHT, LARGEST_WEIGHT
        )
        # On average input, the bias makes up for the rounding of the weights.
        bias = (bias / out_step / steps + ((exact - whole) * mean).sum(axis=(1, 2))).round()
        shape, strides = (side, side), [layer.stride] * 2
        if layer.kind == "full":  # one image with a pixel for each window
            x, shape = g("Reshape", x, [1, -1, 1, before.size]), (1, 1)
        elif x == "pixels" and side % layer.stride == before.side % layer.stride == 0:
            # The fast kernel takes maps four at a time, so a stride's pixels are taken for one.
            x = g("Reshape", x, [0, 0, -1, layer.stride * before.maps])
            shape, strides[1] = (side, side // layer.stride), 1
        y = self._conv(x, whole.reshape(layer.maps, *shape, -1), steps, bias, strides)
        z = centre / spread
        rectified = centre * ndtr(z) + spread * np.exp(-z * z / 2) / np.sqrt(2 * np.pi)
        self.units[y] = out_step, rectified / out_step
        return y

    def _layers(
        self,
        x: str,
        shape: Shape,
        layers: tuple[Layer, ...],
        units: nn.Module,
        maps: list[int] | None,
    ) -> str:
        for (layer, before, _), unit in zip(walk(shape, layers), units.children(), strict=True):
            assert isinstance(unit, Unit) and not layer.pad and maps is None
            x = self._layer(x, layer, before, unit)
        return x

    def _rows(self, tap: str) -> str:
        return self.g.cast(self.g("Reshape", tap, [-1, len(self.units[tap][0])]), np.float32)

    def _linear(self, tap: str, side: int, weights: Array, bias: Array) -> str:
        assert side == 1
        scaled = weights * self.units[tap][0]
        return self.g("Transpose", self.g("Gemm", self._rows(tap), scaled, bias, transB=1))

    def _features(self, tap: str) -> str:
        return self.g("Mul", self._rows(tap), self.units[tap][0])
