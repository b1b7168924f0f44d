"""A net in Torch: blocks of layers, each with a head for an object's score, box and class."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from skysift.schemas.errors import DeviceError
from skysift.schemas.manifest import Layer, Net
from skysift.schemas.values import Array, Device
from skysift.training.costs import Shape, block_shapes, walk

INPUT_SCALE = 1 / 64
OBJECT, BOX, CLASSES = 0, slice(1, 5), slice(5, None)
"""Columns of a head. The box is centre and log size, in sides of the object that fits best."""
LARGEST_LOG_SIZE = 2.0


def choose_device(device: Device) -> torch.device:
    if device == "cuda" and not torch.cuda.is_available():
        raise DeviceError("CUDA cannot be used: torch finds no GPU.")
    return torch.device("cuda" if device != "cpu" and torch.cuda.is_available() else "cpu")


class Unit(nn.Module):
    """A convolution or a fully connected layer, normalised, with ReLU."""

    def __init__(self, layer: Layer, before: Shape) -> None:
        super().__init__()
        self.linear = (
            nn.Linear(before.size, layer.maps, bias=False)
            if layer.kind == "full"
            else nn.Conv2d(
                before.maps, layer.maps, layer.kernel, layer.stride, layer.pad, bias=False
            )
        )
        self.norm = nn.BatchNorm2d(layer.maps)

    def forward(self, x: Tensor) -> Tensor:
        if isinstance(self.linear, nn.Linear):
            return torch.relu_(self.norm(self.linear(x.flatten(1))[..., None, None]))
        return torch.relu_(self.norm(self.linear(x)))

    def folded(self) -> tuple[Array, Array]:
        """Weights and biases with the normalisation in them."""
        assert self.norm.running_var is not None and self.norm.running_mean is not None
        gain = self.norm.weight / torch.sqrt(self.norm.running_var + self.norm.eps)
        weight = self.linear.weight * gain.reshape(-1, *[1] * (self.linear.weight.ndim - 1))
        bias = self.norm.bias - self.norm.running_mean * gain
        return weight.numpy(force=True), bias.numpy(force=True)


def _stack(shape: Shape, layers: Sequence[Layer]) -> nn.Sequential:
    return nn.Sequential(
        *(
            nn.MaxPool2d(layer.kernel, layer.stride)
            if layer.kind == "pool"
            else Unit(layer, before)
            for layer, before, _ in walk(shape, layers)
        )
    )


class Cnn(nn.Module):
    def __init__(self, net: Net, bands: int, classes: int) -> None:
        super().__init__()
        self.spec, self.shapes = net, block_shapes(net, bands)
        pairs = list(zip(net.blocks, self.shapes, strict=True))
        self.trunks = nn.ModuleList(_stack(shapes[0], block.trunk) for block, shapes in pairs)
        self.sides = nn.ModuleList(_stack(shapes[1], block.side) for block, shapes in pairs)
        heads = [nn.Linear(shapes[2].size, CLASSES.start + classes) for _, shapes in pairs]
        for head in heads:
            nn.init.normal_(head.weight, std=0.1 / head.in_features**0.5)
            nn.init.zeros_(head.bias)
        self.heads = nn.ModuleList(heads)

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    @property
    def runs_dense(self) -> bool:
        """Whether the whole net can share its work between the windows of a tile."""
        (first, *others), (_, _, tap) = self.spec.blocks, self.shapes[0]
        return (
            not others
            and tap.side == 1
            and all(x.kind == "conv" and not x.pad for x in first.trunk)
        )

    def scaled(self, pixels: Array | Tensor) -> Tensor:
        """From (N, height, width, bands) bytes to what the first layer reads."""
        return torch.as_tensor(pixels, device=self.device).permute(0, 3, 1, 2) * INPUT_SCALE

    def forward(self, pixels: Array | Tensor, blocks: int | None = None) -> list[Tensor]:
        """From (N, height, width, bands) bytes, the maps that each block's SVMs read."""
        x, taps = self.scaled(pixels), []
        for trunk, side in list(zip(self.trunks, self.sides, strict=True))[:blocks]:
            x = trunk(x)
            taps.append(side(x))
        return taps


def corners(head: Tensor, context: float) -> Tensor:
    """A head's box as corners from the centre of the crop, in sides of the crop."""
    centre, log_size = head[:, BOX].split(2, dim=1)
    half = log_size.clamp(-LARGEST_LOG_SIZE, LARGEST_LOG_SIZE).exp() / 2
    return torch.cat([centre - half, centre + half], dim=1) / context
