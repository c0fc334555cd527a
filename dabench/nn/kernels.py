"""Gaussian kernels and the maximum mean discrepancy."""

from typing import Literal

import torch
from torch import Tensor


def gaussian_kernel(points: Tensor, kernels: int = 5, bandwidth: float | None = None) -> Tensor:
    """The mean over u of exp(-2^(u - kernels // 2) · distance² / bandwidth), for all pairs of rows.

    The bandwidth defaults to the mean squared distance between distinct rows, without gradient.
    """
    centred = points - points.mean(0)  # distances by inner products lose digits far from the origin
    norms = centred.square().sum(1)
    distances = (norms[:, None] + norms - 2 * centred @ centred.T).clamp_min(0)
    pairs = max(len(points) * (len(points) - 1), 1)
    scale = bandwidth or (distances.detach().sum() / pairs).clamp_min(1e-8)
    exponents = torch.arange(kernels, device=points.device, dtype=points.dtype) - kernels // 2
    return torch.exp(-exponents.exp2().view(-1, 1, 1) * (distances / scale)).mean(0)


def mmd(
    kernel: Tensor, sources: int, weights: Tensor | None = None, estimator: Literal["quadratic", "linear"] = "quadratic"
) -> Tensor:
    """Squared MMD from the kernel matrix of `sources` source rows followed by the target rows.

    `weights` has one entry per source row. The quadratic estimator normalises them; the linear one,
    which pairs consecutive rows and can be negative, takes them as they are.
    """
    targets = len(kernel) - sources
    weights = kernel.new_ones(sources) if weights is None else weights
    if estimator == "quadratic":
        signed = torch.cat([weights / weights.sum().clamp_min(1e-12), -kernel.new_ones(targets) / targets])
        return signed @ kernel @ signed
    rows = min(sources, targets) // 2 * 2
    s1, s2 = slice(0, rows, 2), slice(1, rows, 2)
    t1, t2 = slice(sources, sources + rows, 2), slice(sources + 1, sources + rows, 2)
    terms = (
        weights[s1] * weights[s2] * kernel[s1, s2].diagonal()
        + kernel[t1, t2].diagonal()
        - weights[s1] * kernel[s1, t2].diagonal()
        - weights[s2] * kernel[s2, t1].diagonal()
    )
    return terms.sum() / max(rows // 2, 1)
