"""Going on from a trained model without forgetting what it knew.

A model holds no training pixels, so nothing old can be rehearsed. Instead the new weights are
averaged with the old, and what the new labels say nothing about is left alone.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch

from skysift.formats.scenes import WorkingScene
from skysift.runtime.detector import Detector, Settings
from skysift.schemas.values import Objects
from skysift.training.network import Network

KEPT = 0.4
"""The old weights' share of the average."""


def with_classes(old: Network, names: Sequence[str], seed: int) -> Network:
    """A copy that also has outputs for those of the classes that are new."""
    classes = (*old.manifest.classes, *(n for n in names if n not in old.manifest.classes))
    new = Network(old.manifest.model_copy(update={"classes": classes}), seed)
    for before, after in zip(old.cnns, new.cnns, strict=True):
        grown = after.state_dict()
        for key, tensor in before.state_dict().items():
            grown[key][tuple(slice(size) for size in tensor.shape)] = tensor
    new.svm_weights, new.pruned_heads = dict(old.svm_weights), dict(old.pruned_heads)
    return new


def average_nets(network: Network, old: Network) -> None:
    with torch.no_grad():
        for before, after in zip(old.cnns, network.cnns, strict=True):
            for was, now in zip(before.parameters(), after.parameters(), strict=True):
                now[: len(was)].lerp_(was.to(now.device), KEPT)


def average_svms(network: Network, old: Network) -> None:
    for number, was in old.svm_weights.items():
        network.svm_weights[number] = KEPT * was + (1 - KEPT) * network.svm_weights[number]


def shielded(scene: WorkingScene, old: Detector, absent: Sequence[str]) -> WorkingScene:
    """The scene, with what the old model finds of classes that nobody labelled now, ignored."""
    if scene.background:
        return scene
    found = old.scan([scene.view.tile()], Settings())[0][0]
    found = found[np.isin(np.array(old.classes)[found.labels], absent)]
    count = len(found)
    unlabelled = Objects(
        found.boxes, np.full(count, "", object), np.ones(count, bool), np.full(count, None)
    )
    return replace(scene, objects=Objects.join([scene.objects, unlabelled]))
