"""The SVM network (section 2.2): linear SVMs on feature maps, and SVMs on those SVMs."""

import warnings
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from scipy.special import expit
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import Ridge
from sklearn.svm import LinearSVC

from skysift.runtime.detector import cores
from skysift.schemas.manifest import Manifest, Svm
from skysift.schemas.values import Array
from skysift.training.costs import block_shapes
from skysift.training.presets import Preset

GUIDE_PENALTY = 1e-5
OFF_GUIDE = 0.3
"""The scale of the features beside a guide."""


def wire(manifest: Manifest, preset: Preset, rng: np.random.Generator) -> tuple[Svm, ...]:
    """Every SVM, each after those that it reads."""
    svms: list[Svm] = []
    layer = 0

    def some(choices: Sequence[int], count: int) -> tuple[int, ...]:
        return tuple(sorted(rng.choice(choices, min(count, len(choices)), replace=False).tolist()))

    for net, plan in enumerate(preset.nets):
        shapes = block_shapes(manifest.nets[net], len(manifest.imagery.bands))
        for block, wiring in enumerate(plan.wiring):
            maps = range(shapes[block][2].maps)
            layer += 1
            sets: list[tuple[int, ...]] = [(one,) for one in maps if wiring.singles]
            sets += [
                some(maps, wiring.group_size or len(maps) * 3 // 4) for _ in range(wiring.groups)
            ]
            sets += [tuple(maps)] * wiring.whole
            svms += [Svm(net=net, block=block, layer=layer, maps=chosen) for chosen in sets]
            if wiring.stacked:
                layer += 1
                first = block if wiring.stack_from is None else wiring.stack_from
                below = [i for i, svm in enumerate(svms) if svm.net == net and svm.block >= first]
                svms += [
                    Svm(net=net, block=block, layer=layer, inputs=some(below, wiring.stack_size))
                    for _ in range(wiring.stacked)
                ]
    return tuple(svms)


def _fit(features: Array, is_object: Array, penalty: float, guide: Array | None) -> Array:
    """Weights, then the bias.

    The direction that best predicts a `guide` is all but free of the penalty. A net's own head has
    learned from a hundred times the samples that an SVM sees.
    """
    mean = features.mean(axis=0)
    spread = max(float(np.sqrt(features.var(axis=0).sum())), 1e-6)
    svm = LinearSVC(C=penalty, dual=False, tol=1e-3, max_iter=100, class_weight="balanced")
    scaled, axes = (features - mean) / spread, None
    if guide is not None:
        axes = Ridge(GUIDE_PENALTY * len(guide)).fit(scaled, guide).coef_
        scaled = np.column_stack([scaled * OFF_GUIDE, scaled @ axes])
    weights = svm.fit(scaled, is_object).coef_[0]
    weights = (weights if axes is None else weights[:-1] * OFF_GUIDE + weights[-1] * axes) / spread
    return np.append(weights, svm.intercept_[0] - weights @ mean).astype(np.float32)


def fit_svms(
    svms: Sequence[Svm],
    net: int,
    taps: Sequence[Array],
    is_object: Array,
    penalty: float,
    logits: Array | None = None,
) -> dict[int, Array]:
    """The weights of one net's SVMs, layer by layer. `taps` are (N, maps, side, side) a block.

    `logits` (N, blocks) are the heads' scores, to guide the SVMs that read maps.
    """
    weights: dict[int, Array] = {}
    outputs: dict[int, Array] = {}

    def fit(number: int) -> None:
        svm = svms[number]
        if svm.inputs:
            features = np.column_stack([outputs[other] for other in svm.inputs])
        else:
            features = taps[svm.block][:, svm.maps].reshape(len(is_object), -1)
        guide = None if logits is None or svm.inputs else logits[:, svm.block]
        weights[number] = _fit(features, is_object, penalty, guide)
        outputs[number] = expit(features @ weights[number][:-1] + weights[number][-1])  # equation 4

    with warnings.catch_warnings(), ThreadPoolExecutor(cores()) as pool:
        warnings.simplefilter("ignore", ConvergenceWarning)
        for layer in sorted({svm.layer for svm in svms if svm.net == net}):
            list(pool.map(fit, [i for i, svm in enumerate(svms) if svm.layer == layer]))
    return weights
