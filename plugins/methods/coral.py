from torch import Tensor
from torch.nn.functional import cross_entropy

from dabench import Batch, Losses, Method, Recipe, option


def covariance(features: Tensor) -> Tensor:
    centred = features - features.mean(0)
    return centred.T @ centred / max(len(features) - 1, 1)


def correlation_alignment(source: Tensor, target: Tensor) -> Tensor:
    return (covariance(source) - covariance(target)).square().mean() / 4


class CORAL(Method):
    """Deep CORAL: match the domains' feature covariances (Sun and Saenko, 2016)."""

    weight: float = option(10.0, "Weight of the alignment loss", ge=0, search=(1.0, 1000.0))

    recipe = Recipe(steps=2500, lr=3e-3, lr_decay=3e-4, weight_decay=5e-4)

    def loss(self, batch: Batch) -> Losses:
        source, target = self.net.joint(batch.source, batch.target)
        alignment = correlation_alignment(source.features, target.features)
        return {"source": cross_entropy(source.logits, batch.labels), "coral": self.weight * alignment}
