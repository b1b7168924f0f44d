"""Gradient descent on one net."""

import math
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from skysift.training.cnn import BOX, CLASSES, OBJECT, Cnn, corners
from skysift.training.sampler import Batch

WEIGHT_DECAY = 0.05
WARM_UP = 0.08
BOX_WEIGHT = 3.0
GOOD_BOX = (0.3, 0.6)
"""The IoUs between which a net that cuts again comes to count its own box as a find."""


def _iou(a: Tensor, b: Tensor) -> Tensor:
    shared = (torch.minimum(a[:, 2:], b[:, 2:]) - torch.maximum(a[:, :2], b[:, :2])).clamp(min=0)
    areas = (a[:, 2:] - a[:, :2]).prod(1) + (b[:, 2:] - b[:, :2]).prod(1)
    return shared.prod(1) / (areas - shared.prod(1))


def _loss(cnn: Cnn, batch: Batch, taps: list[Tensor], judges_box: bool) -> Tensor:
    target, weight, box, boxed, label = (
        torch.from_numpy(values).to(cnn.device)
        for values in (batch.target, batch.weight, batch.box, batch.boxed, batch.label)
    )
    context = cnn.spec.context
    size = (box[:, 2:] - box[:, :2]).clamp(min=0.02) * context
    wanted = torch.cat([(box[:, :2] + box[:, 2:]) / 2 * context, size.log()], dim=1)
    box_weight = boxed * (0.25 + target)
    total = torch.zeros((), device=cnn.device)
    for head, tap in zip(cnn.heads, taps, strict=True):
        out = head(tap.flatten(1).float())
        goal = target
        if judges_box:
            quality = (_iou(corners(out.detach(), context), box) - GOOD_BOX[0]) / (
                GOOD_BOX[1] - GOOD_BOX[0]
            )
            goal = torch.where(boxed, target * quality.clamp(0, 1), target)
        total = total + functional.binary_cross_entropy_with_logits(out[:, OBJECT], goal, weight)
        errors = functional.smooth_l1_loss(out[:, BOX], wanted, reduction="none", beta=0.03)
        total = total + BOX_WEIGHT * (errors.mean(1) * box_weight).sum() / (box_weight.sum() + 1)
        if out[:, CLASSES].shape[1] > 1:
            confusion = functional.cross_entropy(out[:, CLASSES], label, reduction="none")
            total = total + 0.5 * (confusion * target).sum() / (target.sum() + 1)
    return total


def _has_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return bool(torch.cpu._is_avx512_bf16_supported())


def learn(
    cnn: Cnn,
    batch: Callable[[int], Batch],
    steps: int,
    rate: float,
    *,
    judges_box: bool,
    keep_statistics: bool = False,
) -> None:
    """One cycle of AdamW; `batch` is given the step's number."""
    cnn.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    groups = [
        {"params": [p for p in cnn.parameters() if p.ndim > 1], "weight_decay": WEIGHT_DECAY},
        {"params": [p for p in cnn.parameters() if p.ndim == 1], "weight_decay": 0},
    ]
    optimiser = torch.optim.AdamW(groups, betas=(0.9, 0.99), fused=True)
    halved = _has_bfloat16(cnn.device) and not cnn.runs_dense  # which is too small to gain
    for step in range(steps):
        done = (step + 1) / (steps + 1)
        for group in optimiser.param_groups:
            group["lr"] = rate * min(done / WARM_UP, 1) * (1 + math.cos(math.pi * done)) / 2
        crops = batch(step)
        if cnn.training == keep_statistics:  # at the start, or after `batch` has used the net
            cnn.train(not keep_statistics)
        with torch.autocast(cnn.device.type, torch.bfloat16, enabled=halved):
            taps = cnn(crops.pixels)
        optimiser.zero_grad()
        _loss(cnn, crops, taps, judges_box).backward()
        optimiser.step()
    cnn.eval()
