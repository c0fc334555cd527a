"""Grouped Cholesky whitening with each domain's own statistics."""

import torch
from torch import Tensor, nn

from dabench.nn.norms import BatchNorm, DomainNorm, reestimate_statistics, running_statistics

SHRINKAGE = 1e-3


def covariance_factor(covariance: Tensor) -> Tensor:
    """Lower-triangular L with L Lᵀ = (1 - ε) Σ + ε I, for a stack of covariances Σ. It never fails."""
    identity = torch.eye(covariance.shape[-1], device=covariance.device, dtype=torch.float64)
    shrunk = (1 - SHRINKAGE) * covariance.double() + SHRINKAGE * identity
    # Rounding can make a large singular Σ indefinite. Such a matrix gets a ridge, with no branch on the host.
    attempt, failed = torch.linalg.cholesky_ex(shrunk.detach())
    sound = (failed == 0) & (attempt.diagonal(dim1=-2, dim2=-1).square() > SHRINKAGE / 2).all(-1)
    ridge = 1e-3 * shrunk.detach().diagonal(dim1=-2, dim2=-1).sum(-1) * ~sound
    return torch.linalg.cholesky_ex(shrunk + ridge[..., None, None] * identity).L


class DomainWhitening(DomainNorm):
    """Whitens consecutive groups of `group_size` channels, then applies a fixed colouring, scale and shift."""

    running_covariance: Tensor
    colouring: Tensor

    def __init__(self, norm: BatchNorm, group_size: int) -> None:
        super().__init__(norm)
        self.group_size = group_size
        variances = running_statistics(norm)[1].view(-1, group_size)
        self.register_buffer("running_covariance", variances.diag_embed())
        self.register_buffer("colouring", torch.ones_like(variances).diag_embed())

    def forward(self, inputs: Tensor) -> Tensor:
        channels_last = inputs.movedim(1, -1)
        with torch.autocast(inputs.device.type, enabled=False):
            rows = channels_last.to(self.colouring.dtype)
            rows = rows.reshape(self.chunks if self.training else 1, -1, inputs.shape[1])
            if self.training:
                mean, centred, covariance = self.statistics(rows)
                self.running_mean.lerp_(mean[-1, 0].detach(), self.momentum)
                self.running_covariance.lerp_(covariance[-1].detach(), self.momentum)
            else:
                centred, covariance = rows - self.running_mean, self.running_covariance[None]
            matrix = self._matrix(covariance)
            outputs = centred @ matrix if self.bias is None else torch.baddbmm(self.bias, centred, matrix)
        return self.after(outputs.to(inputs.dtype).view(channels_last.shape).movedim(-1, 1))

    def statistics(self, rows: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Means, centred rows and (chunks, groups, size, size) covariances of (chunks, n, channels) rows."""
        mean = rows.mean(1, keepdim=True)
        centred = rows - mean
        # One dense product is much faster than many thin ones, though only its diagonal blocks are used.
        blocks = self.running_covariance.shape[:2]
        full = (centred.mT @ centred / rows.shape[1]).view(-1, *blocks, *blocks)
        return mean, centred, full.diagonal(dim1=1, dim2=3).movedim(-1, 1)

    def _matrix(self, covariance: Tensor) -> Tensor:
        """The block-diagonal matrices that whiten, colour and scale rows from the right."""
        factor = covariance_factor(covariance)
        blocks = torch.linalg.solve_triangular(factor, self.colouring.double(), upper=False, left=False)
        matrix = blocks.to(covariance.dtype).movedim(1, -1).diag_embed(dim1=1, dim2=3)
        matrix = matrix.flatten(3).flatten(1, 2).mT
        return matrix if self.weight is None else matrix * self.weight


@torch.no_grad()
def fit_colouring(network: nn.Module, images: Tensor) -> None:
    """Fix each whitening layer's colouring so that on `images` it computes what its BatchNorm did."""

    def colour(layer: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        assert isinstance(layer, DomainWhitening)
        rows = inputs[0].movedim(1, -1).to(layer.colouring.dtype).flatten(0, -2)
        with torch.autocast(rows.device.type, enabled=False):
            covariance = layer.statistics(rows[None])[2][0]
        deviations = (covariance.diagonal(dim1=-2, dim2=-1) + layer.eps).sqrt()
        layer.colouring.copy_(covariance_factor(covariance) / deviations[..., None])

    layers = [layer for layer in network.modules() if isinstance(layer, DomainWhitening)]
    handles = [layer.register_forward_pre_hook(colour) for layer in layers]
    reestimate_statistics(network, [images])
    for handle in handles:
        handle.remove()
