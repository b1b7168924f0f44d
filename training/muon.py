"""Muon: momentum whose step for each layer is made orthogonal (Jordan et al. 2024).

Torch has one, but only for matrices and only in bfloat16, which most CPUs emulate slowly.
"""

from collections.abc import Iterable

import torch
from torch import Tensor

MOMENTUM = 0.9
NEWTON_SCHULZ = (3.4445, -4.775, 2.0315)
ITERATIONS = 4
NOISE = 0.01
"""Of the mean variance: directions with less than this are not amplified further."""
NEGLIGIBLE = 1e-12
"""A dead unit's momentum would fade into subnormal floats, on which Intel CPUs are very slow."""


def orthogonal(matrix: Tensor) -> Tensor:
    """The matrix with its singular values brought near 1.

    The iteration runs on the Gram matrix, so only two products have the matrix's long side.
    """
    if len(matrix) > matrix.shape[1]:
        return orthogonal(matrix.T).T
    matrix = matrix / (matrix.norm() + 1e-12)
    gram, (a, b, c) = matrix @ matrix.T, NEWTON_SCHULZ
    whole = None
    for left in reversed(range(ITERATIONS)):
        factor = torch.addmm(gram, gram, gram, beta=b, alpha=c)
        factor.diagonal().add_(a)
        whole = factor if whole is None else factor @ whole
        gram = factor @ gram @ factor if left else gram
    assert whole is not None
    return whole @ matrix


def whitening(patches: Tensor) -> Tensor:
    """The symmetric matrix that evens out the variances of these rows, up to a floor."""
    variances, axes = torch.linalg.eigh(torch.cov(patches.T.double()))
    gains = (variances.clamp(min=0) + NOISE * variances.mean() + 1e-9).rsqrt()
    return torch.as_tensor(axes * (gains / gains.square().mean().sqrt()) @ axes.T).float()


class Muon:
    """The first layer learns as if its patches were whitened.

    Nearly all the variance of imagery is in brightness, which would drown colour and fine detail.
    """

    def __init__(self, weights: Iterable[Tensor], decay: float, white: Tensor) -> None:
        self.weights, self.decay, self.white = list(weights), decay, white
        self.momenta = [torch.zeros_like(weight) for weight in self.weights]

    @torch.no_grad()
    def step(self, rate: float) -> None:
        for weight, momentum in zip(self.weights, self.momenta, strict=True):
            assert weight.grad is not None
            momentum.copy_(momentum.lerp_(weight.grad, 1 - MOMENTUM).hardshrink(NEGLIGIBLE))
            ahead = weight.grad.lerp(momentum, MOMENTUM).flatten(1)
            first = weight is self.weights[0]
            step = orthogonal(ahead @ self.white) @ self.white if first else orthogonal(ahead)
            weight.mul_(1 - rate * self.decay).sub_(step.view(weight.shape), alpha=rate)
