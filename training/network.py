"""Everything that is learned, unpruned: the nets, their SVMs, and their manifest."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import safetensors.torch
import torch
from torch import Tensor, nn

from skysift.runtime.model import read_checked, read_manifest
from skysift.schemas.errors import ModelError
from skysift.schemas.manifest import WEIGHTS_FILE, Manifest
from skysift.schemas.values import Array, Rows
from skysift.training.cnn import CLASSES, OBJECT, Cnn, corners

BATCH = 512


@dataclass
class Reading(Rows):
    """What a net says of some crops."""

    margins: Array
    """(N, SVMs of the whole network); 0 for those of other nets."""
    boxes: Array
    """(N, blocks, 4), from the centre of the crop, in its sides."""
    labels: Array
    certainty: Array
    """(N, blocks): the probability of the likeliest class."""
    logits: Array
    """(N, blocks): the head's own score."""


class Network:
    def __init__(self, manifest: Manifest, seed: int = 0) -> None:
        self.manifest = manifest
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(seed)
            bands, classes = len(manifest.imagery.bands), len(manifest.classes)
            self.cnns = [Cnn(net, bands, classes).eval() for net in manifest.nets]
        self.svm_weights: dict[int, Array] = {}
        """By SVM: a weight for each value that it reads, then the bias."""
        self.pruned_heads: dict[int, Array] = {}
        """By stage, for those that compute only some maps of their block: a head on just those."""

    def revise(self, **fields: object) -> None:
        self.manifest = self.manifest.model_copy(update=fields)

    def to(self, device: torch.device) -> "Network":
        nn.ModuleList(self.cnns).to(device)
        return self

    def save(self) -> bytes:
        tensors = nn.ModuleList(self.cnns).state_dict(prefix="nets.")
        for kind, arrays in (("svms", self.svm_weights), ("heads", self.pruned_heads)):
            tensors |= {f"{kind}.{key}": torch.from_numpy(value) for key, value in arrays.items()}
        return safetensors.torch.save({k: v.cpu().contiguous() for k, v in tensors.items()})

    @classmethod
    def restore(cls, manifest: Manifest, data: bytes) -> "Network":
        self = cls(manifest)
        parts: dict[str, dict[str, Tensor]] = {"nets": {}, "svms": {}, "heads": {}}
        for key, tensor in safetensors.torch.load(data).items():
            kind, _, rest = key.partition(".")
            parts[kind][rest] = tensor
        try:
            nn.ModuleList(self.cnns).load_state_dict(parts["nets"])
        except RuntimeError as error:
            raise ModelError(
                "The model is damaged: its weights do not fit its manifest."
            ) from error
        self.svm_weights = {int(key): value.numpy() for key, value in parts["svms"].items()}
        self.pruned_heads = {int(key): value.numpy() for key, value in parts["heads"].items()}
        return self

    @classmethod
    def load(cls, folder: str) -> "Network":
        manifest = read_manifest(folder)
        return cls.restore(manifest, read_checked(folder, manifest, WEIGHTS_FILE))

    def matrix(self, numbers: Sequence[int], columns: Sequence[int]) -> tuple[Array, Array]:
        """Weights and biases of SVMs of one layer, over these maps or SVMs, in this order."""
        place = {column: i for i, column in enumerate(columns)}
        rows = []
        for number in numbers:
            svm = self.manifest.svms[number]
            own = self.svm_weights[number][:-1].reshape(len(svm.maps or svm.inputs), -1)
            rows.append(np.zeros((len(columns), own.shape[1]), np.float32))
            rows[-1][[place[column] for column in svm.maps or svm.inputs]] = own
        biases = np.array([self.svm_weights[number][-1] for number in numbers], np.float32)
        return np.stack(rows).reshape(len(numbers), -1), biases

    def _layers(self, net: int) -> Iterator[tuple[list[int], Tensor, Tensor]]:
        svms, cnn = self.manifest.svms, self.cnns[net]
        for layer in sorted({svms[i].layer for i in self.svm_weights if svms[i].net == net}):
            numbers = [i for i, svm in enumerate(svms) if svm.layer == layer]
            first = svms[numbers[0]]
            width = len(svms) if first.inputs else cnn.shapes[first.block][2].maps
            weights, biases = map(torch.from_numpy, self.matrix(numbers, range(width)))
            yield numbers, weights.to(cnn.device), biases.to(cnn.device)

    @torch.no_grad()
    def read(self, net: int, batches: Iterator[Array]) -> Iterator[Reading]:
        """A batch is crops or, for a net that runs dense, one region: then a row is a window."""
        cnn, svms = self.cnns[net], self.manifest.svms
        layers = list(self._layers(net))
        for pixels in batches:
            features = [
                tap.permute(0, 2, 3, 1).flatten(0, 2) if cnn.runs_dense else tap.flatten(1)
                for tap in cnn(pixels)
            ]
            margins = torch.zeros(len(features[0]), len(svms), device=cnn.device)
            for numbers, weights, biases in layers:
                first = svms[numbers[0]]
                inputs = margins.sigmoid() if first.inputs else features[first.block]
                margins[:, numbers] = inputs @ weights.T + biases
            heads = [head(values) for head, values in zip(cnn.heads, features, strict=True)]
            certainty, labels = torch.stack(heads, 1)[..., CLASSES].softmax(2).max(2)
            boxes = torch.stack([corners(head, cnn.spec.context) for head in heads], 1)
            logits = torch.stack(heads, 1)[..., OBJECT]
            yield Reading(
                *(t.numpy(force=True) for t in (margins, boxes, labels, certainty, logits))
            )

    def read_crops(self, net: int, pixels: Array) -> Reading:
        starts = range(0, max(len(pixels), 1), BATCH)
        return Reading.join(list(self.read(net, (pixels[i : i + BATCH] for i in starts))))

    @torch.no_grad()
    def taps(self, net: int, pixels: Array, blocks: int | None = None) -> list[Array]:
        """(N, maps, side, side) for each block."""
        parts = [
            self.cnns[net](pixels[i : i + BATCH], blocks) for i in range(0, len(pixels), BATCH)
        ]
        return [
            torch.cat(block).contiguous().numpy(force=True) for block in zip(*parts, strict=True)
        ]
