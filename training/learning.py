"""Gradient descent on one net."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from skysift.schemas.values import Array
from skysift.training.cnn import BOX, CLASSES, OBJECT, Cnn, Unit, corners
from skysift.training.muon import Muon, whitening
from skysift.training.presets import NetPlan
from skysift.training.sampler import Batch, Sampler

WEIGHT_DECAY = 0.07
WARM_UP, COOL_DOWN = 0.03, 0.8
"""The shares of the steps over which the rate rises from 0, and falls to 0."""
FINE_TUNING_RATE = 0.2
WHITENING_CROPS = 384
MUON_RATE = 4
"""Muon's rate over AdamW's."""
GOOD_BOX = (0.3, 0.6)
"""The IoUs between which a net that cuts again comes to count its own box as a find."""


def _iou(a: Tensor, b: Tensor) -> Tensor:
    shared = (torch.minimum(a[:, 2:], b[:, 2:]) - torch.maximum(a[:, :2], b[:, :2])).clamp(min=0)
    areas = (a[:, 2:] - a[:, :2]).prod(1) + (b[:, 2:] - b[:, :2]).prod(1)
    return shared.prod(1) / (areas - shared.prod(1))


def _loss(
    cnn: Cnn, batch: Batch, taps: list[Tensor], judges_box: bool, box_gain: float
) -> tuple[Tensor, Tensor]:
    """The loss, and how wrong the last head is on each crop, from 0 to 1."""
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
        wrong = (out[:, OBJECT].detach().sigmoid() - target).abs()
        errors = functional.smooth_l1_loss(out[:, BOX], wanted, reduction="none", beta=0.03)
        total = total + box_gain * (errors.mean(1) * box_weight).sum() / (box_weight.sum() + 1)
        if out[:, CLASSES].shape[1] > 1:
            confusion = functional.cross_entropy(out[:, CLASSES], label, reduction="none")
            total = total + 0.5 * (confusion * target).sum() / (target.sum() + 1)
            wrong = wrong + target * (1 - (-confusion.detach()).exp())
    return total, wrong.clamp(max=1) * weight


def _has_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return bool(torch.cpu._is_avx512_bf16_supported())


def _muon(cnn: Cnn, layers: list[Tensor], pixels: Array, fresh: bool) -> Muon:
    first, crops = layers[0], cnn.scaled(pixels)
    patches = functional.unfold(crops, first.shape[2], stride=first.shape[2])
    white = whitening(patches.transpose(1, 2).flatten(0, 1))
    if fresh:
        first.data.copy_((first.data.flatten(1) @ white).view(first.shape))
    return Muon(layers, WEIGHT_DECAY, white)


def learn(
    cnn: Cnn,
    sampler: Sampler,
    plan: NetPlan,
    steps: int,
    before_step: Callable[[int], None],
    *,
    judges_box: bool,
    fine_tuning: bool = False,
) -> None:
    """One cycle of AdamW, with Muon for the layers if the plan says so."""
    cnn.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    heads: list[Tensor] = [head.get_parameter("weight") for head in cnn.heads]
    units = [unit for unit in cnn.modules() if isinstance(unit, Unit)]
    layers: list[Tensor] = [unit.linear.weight for unit in units]
    muon = None
    if plan.adaptive:
        fresh = not units[0].norm.num_batches_tracked
        muon = _muon(cnn, layers, sampler.batch(WHITENING_CROPS).pixels, fresh)
    groups = [
        {"params": heads if muon else layers + heads, "weight_decay": WEIGHT_DECAY},
        {"params": [p for p in cnn.parameters() if p.ndim == 1], "weight_decay": 0},
    ]
    adam = torch.optim.AdamW(groups, betas=(0.9, 0.99), fused=True)
    halved = _has_bfloat16(cnn.device) and not cnn.runs_dense  # which is too small to gain
    for step in range(steps):
        done = (step + 1) / (steps + 1)
        rate = plan.rate * min(done / WARM_UP, 1, (1 - done) / COOL_DOWN)
        rate *= FINE_TUNING_RATE if fine_tuning else 1
        for group in adam.param_groups:
            group["lr"] = rate
        before_step(step)
        crops = sampler.batch(plan.batch)
        if cnn.training == fine_tuning:  # at the start, or after `before_step` has used the net
            cnn.train(not fine_tuning)
        with torch.autocast(cnn.device.type, torch.bfloat16, enabled=halved):
            taps = cnn(crops.pixels)
        cnn.zero_grad()
        loss, errors = _loss(cnn, crops, taps, judges_box, plan.box_weight)
        loss.backward()
        adam.step()
        if muon:
            muon.step(rate * MUON_RATE)
            sampler.note(errors.numpy(force=True))
    cnn.eval()
