"""Where the runner's pixels and feature maps live: in NumPy arrays, or bound to a device."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from skysift.geometry import pyramid
from skysift.geometry.pyramid import Pyramids, Region
from skysift.runtime.model import Model
from skysift.runtime.sessions import open_session
from skysift.schemas.manifest import DEVICE_GRAPHS
from skysift.schemas.values import Array

Tensor = Any
"""A NumPy array or an OrtValue, as the backend has it."""

STAYS_ON_DEVICE = "carry_out"


class Levels(Protocol):
    """The pyramids of a group of tiles."""

    def regions(self, parts: Sequence[Region], tops: Sequence[int]) -> Tensor: ...

    def cut(self, images: Array, squares: Array, size: int) -> Tensor: ...


class Backend(Protocol):
    block: int
    """The side of what the dense stage takes at once, in pixels."""
    sheet: int
    """Up to so many pixels, small blocks go through the dense stage together."""
    group: int
    """Working pixels of tiles to scan together, so that their survivors fill batches."""

    def batch(self, size: int) -> int:
        """How many crops of that side make a full batch."""

    def padded(self, count: int) -> int:
        """The batch size in which to run that many windows."""

    def load(self, images: Sequence[Array], depth: int) -> Levels: ...

    def run(self, stage: int, inputs: dict[str, Tensor], outputs: list[str]) -> dict[str, Tensor]:
        """All outputs come back as arrays, but for the carry."""

    def join(self, tensors: Sequence[Tensor]) -> Tensor: ...

    def take(self, tensor: Tensor, rows: Array) -> Tensor: ...

    def fetch(self, tensor: Tensor) -> Array: ...


class HostBackend:
    """The CPU. Blocks and batches are sized to stay in its cache."""

    block = 704
    sheet = block**2
    group = 1 << 20

    def __init__(self, model: Model, int8: bool = True) -> None:
        graphs = model.graphs
        self.stages = [
            open_session(graphs[s.integer_file if int8 and s.integer_file in graphs else s.file])
            for s in model.manifest.stages
        ]

    def batch(self, size: int) -> int:
        return max(16, 300_000 // size**2)

    def padded(self, count: int) -> int:
        return count

    def load(self, images: Sequence[Array], depth: int) -> Levels:
        return Pyramids.over(images, depth)

    def run(self, stage: int, inputs: dict[str, Tensor], outputs: list[str]) -> dict[str, Tensor]:
        return dict(zip(outputs, self.stages[stage].run(outputs, inputs), strict=True))

    def join(self, tensors: Sequence[Tensor]) -> Tensor:
        return tensors[0] if len(tensors) == 1 else np.concatenate(tensors)

    def take(self, tensor: Tensor, rows: Array) -> Tensor:
        return tensor[rows]

    def fetch(self, tensor: Tensor) -> Array:
        return np.asarray(tensor)


class BoundBackend:
    """A device, through IOBinding. A tile goes up once; its pixels and maps never come back.

    With `device="cpu"` the very same calls run on the CPU provider, which is how they are tested.
    """

    block = 2048
    sheet = 0
    group = 16 << 20
    batch_sizes = (32, 128, 512, 2048)
    """cuDNN plans each new shape anew."""

    def __init__(self, model: Model, device: str) -> None:
        self.device = device
        cuda = device == "cuda"
        self.stages = [open_session(model.graphs[s.file], cuda) for s in model.manifest.stages]
        self.tools = {g: open_session(model.graphs[f"{g}.onnx"], cuda) for g in DEVICE_GRAPHS}

    def _call(self, session: Any, inputs: dict[str, Tensor], outputs: dict[str, str]) -> list[Any]:
        """`outputs` gives the device that each is to be left on."""
        binding = session.io_binding()
        arrays = {
            k: np.array(v, order="C", copy=None)
            for k, v in inputs.items()
            if isinstance(v, np.ndarray)
        }
        for name, value in inputs.items():
            if name in arrays:
                binding.bind_cpu_input(name, arrays[name])
            else:
                binding.bind_ortvalue_input(name, value)
        for name, device in outputs.items():
            binding.bind_output(name, device)
        session.run_with_iobinding(binding)
        binding.synchronize_outputs()
        return list(binding.get_outputs())

    def tool(self, name: str, **inputs: Tensor) -> list[Tensor]:
        session = self.tools[name]
        return self._call(session, inputs, {o.name: self.device for o in session.get_outputs()})

    def batch(self, size: int) -> int:
        return self.batch_sizes[-1]

    def padded(self, count: int) -> int:
        return next(size for size in self.batch_sizes if size >= count)

    def load(self, images: Sequence[Array], depth: int) -> Levels:
        flats = []
        for pixels in images:
            for _ in range(depth):
                flat, pixels = self.tool("halve", pixels=pixels)
                flats.append(flat)
        table, _ = pyramid.layout([image.shape for image in images], depth)
        return BoundLevels(self, self._join("join_bytes", flats), table)

    def run(self, stage: int, inputs: dict[str, Tensor], outputs: list[str]) -> dict[str, Tensor]:
        places = {name: self.device if name == STAYS_ON_DEVICE else "cpu" for name in outputs}
        values = self._call(self.stages[stage], inputs, places)
        return {
            name: value if name == STAYS_ON_DEVICE else self.fetch(value)
            for name, value in zip(outputs, values, strict=True)
        }

    def _join(self, graph: str, tensors: Sequence[Tensor]) -> Tensor:
        if len(tensors) == 1:
            return tensors[0]
        middle = len(tensors) // 2
        halves = self._join(graph, tensors[:middle]), self._join(graph, tensors[middle:])
        return self.tool(graph, first=halves[0], second=halves[1])[0]

    def join(self, tensors: Sequence[Tensor]) -> Tensor:
        return self._join("join_floats", tensors)

    def take(self, tensor: Tensor, rows: Array) -> Tensor:
        return self.tool("take", table=tensor, rows=rows)[0]

    def fetch(self, tensor: Tensor) -> Array:
        return np.array(tensor.numpy())


@dataclass
class BoundLevels:
    backend: BoundBackend
    buffer: Tensor
    table: Array

    def _sample(self, levels: Array, xs: Array, ys: Array) -> Tensor:
        """`xs` (N, width) and `ys` (N, height) are pixel positions in the levels."""
        x, y = (np.floor(at * pyramid.SUBPIXELS + 0.5).astype(np.int64) for at in (xs, ys))
        return self.backend.tool("cut", buffer=self.buffer, levels=levels, x=x, y=y)[0]

    def regions(self, parts: Sequence[Region], tops: Sequence[int]) -> Tensor:
        ((image, level, rect),) = parts
        xs, ys = np.arange(rect.x0, rect.x1), np.arange(rect.y0, rect.y1)
        return self._sample(self.table[image, level][None], xs[None], ys[None])

    def cut(self, images: Array, squares: Array, size: int) -> Tensor:
        levels, frames = pyramid.plan(self.table, images, squares, size)
        offsets = (np.arange(size) + 0.5 - size / 2) * frames[:, 2:]
        return self._sample(levels, frames[:, :1] - 0.5 + offsets, frames[:, 1:2] - 0.5 + offsets)
