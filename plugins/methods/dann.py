from torch.nn.functional import cross_entropy

from dabench import Batch, Losses, Method, Recipe, option
from dabench.nn import Discriminator, ramp_up


class DANN(Method):
    """Domain-adversarial training (Ganin and Lempitsky, 2015)."""

    weight: float = option(1.0, "Weight of the domain loss", ge=0, search=(0.1, 3.0))
    hidden: int = option(1024, "Width of the discriminator", ge=1)
    ramp: float = option(5.0, "The reversal factor is 2 / (1 + exp(-ramp · progress)) - 1", gt=0)

    recipe = Recipe(steps=5000, lr=0.01)

    def build(self) -> None:
        self.discriminator = Discriminator(self.net.width, self.hidden)

    def loss(self, batch: Batch) -> Losses:
        source, target = self.net.joint(batch.source, batch.target)
        domain = self.discriminator(source.features, target.features, ramp_up(self.ramp * batch.progress))
        return {"source": cross_entropy(source.logits, batch.labels), "domain": self.weight * domain.mean()}
