import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from dabench import Batch, Losses, Method, Recipe, option

ITERATIONS = 40


def nuclear_norm(matrix: Tensor) -> Tensor:
    """The sum of singular values, as the inner product with the polar factor U Vᵀ, which is also its gradient.

    The factor comes from Newton-Schulz iterations, because an SVD cannot be captured in a CUDA graph.
    """
    tall = matrix if matrix.shape[0] >= matrix.shape[1] else matrix.T
    polar = tall.detach().double()
    polar = polar / polar.norm().clamp_min(1e-12)
    for _ in range(ITERATIONS):
        polar = torch.addmm(polar, polar, polar.T @ polar, beta=1.5, alpha=-0.5)
    return (tall * polar.to(tall.dtype)).sum()


class BNM(Method):
    """Batch nuclear-norm maximisation: confident and diverse target predictions (Cui et al., 2020)."""

    weight: float = option(1.0, "Weight of the nuclear norm", ge=0, search=(0.3, 3.0))

    recipe = Recipe(steps=5000, batch_size=36, lr=0.01)

    def loss(self, batch: Batch) -> Losses:
        source, target = self.net.joint(batch.source, batch.target)
        norm = nuclear_norm(target.logits.softmax(1)) / len(batch.target)
        return {"source": cross_entropy(source.logits, batch.labels), "nuclear_norm": -self.weight * norm}
