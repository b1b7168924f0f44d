"""Going on from a trained model without forgetting what it knew.

A model holds no training pixels. So classes that the new labels lack are rehearsed on what the old
model finds of them in the new images and on crops made up from its weights, and the new weights
are averaged with the old.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch

from skysift.formats.scenes import WorkingScene
from skysift.geometry.matching import UNMATCHED, match
from skysift.geometry.suppression import suppress
from skysift.runtime.detector import Detector, Settings
from skysift.schemas.values import Array, Objects
from skysift.training.cnn import BOX, CLASSES, OBJECT, Cnn
from skysift.training.network import Network

RECALLED, RECALL_STEPS = 64, 120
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


def with_old_finds(scene: WorkingScene, old: Detector, absent: Sequence[str]) -> WorkingScene:
    """The scene, with what the old model finds of classes that nobody labelled now as labels."""
    if scene.background:
        return scene
    found = old.scan([scene.view.tile()], Settings())[0][0]
    found = found[suppress(found.boxes, found.scores, old.manifest.overlap)]
    zeros, known = np.zeros(len(found), np.int64), np.zeros(len(scene.objects), np.int64)
    # Where the user has put a label, the user is right.
    free = match(found.boxes, zeros, scene.objects.boxes, known, known > 0, (0.3,))[0] == UNMATCHED
    names = np.array(old.classes, object)[found.labels]
    guessed = Objects(found.boxes, names, zeros > 0, np.full(len(found), None))
    return replace(
        scene, objects=Objects.join([scene.objects, guessed[free & np.isin(names, absent)]])
    )


def recall_class(cnn: Cnn, label: int, rng: np.random.Generator) -> Array:
    """Crops, grown from noise, that the net takes for that class however they are turned."""
    shape = RECALLED, cnn.spec.size, cnn.spec.size, cnn.shapes[0][0].maps
    start = rng.normal(110, 25, (RECALLED, 1, 1, 1)) + rng.normal(0, 6, shape)
    pixels = torch.tensor(start, dtype=torch.float32, device=cnn.device, requires_grad=True)
    # As doubtful as real objects are: a crop that is beyond doubt would hold nothing in place.
    log_odds = torch.tensor(rng.uniform(0, 3, RECALLED), dtype=torch.float32, device=cnn.device)
    optimiser = torch.optim.Adam([pixels], lr=6)
    for step in range(RECALL_STEPS):
        turned = pixels.rot90(step, (1, 2)).flip([1] * (step // 4 % 2))
        loss = 0.02 * (pixels.diff(dim=1).abs().mean() + pixels.diff(dim=2).abs().mean())
        for head, tap in zip(cnn.heads, cnn(turned), strict=True):
            out = head(tap.flatten(1))
            loss = (
                loss
                + (
                    (out[:, OBJECT] - log_odds).abs() - out[:, CLASSES].log_softmax(1)[:, label]
                ).mean()
            )
            loss = loss + out[:, BOX].square().mean()
        (pixels.grad,) = torch.autograd.grad(loss, pixels)
        optimiser.step()
        pixels.data.clamp_(1, 255)
    return np.asarray(pixels.numpy(force=True), np.uint8)
