from torch.nn.functional import cross_entropy

from dabench import Batch, Losses, Method, Recipe
from dabench.nn import Backbone, Classifier


class SourceOnly(Method):
    """No adaptation: a linear head, trained with the backbone on the source."""

    recipe = Recipe(steps=2500, lr=1e-3, lr_decay=3e-4, weight_decay=5e-4)
    target_views = ()

    def network(self, backbone: Backbone) -> Classifier:
        return Classifier(backbone, self.setting.source_classes)

    def loss(self, batch: Batch) -> Losses:
        return {"source": cross_entropy(self.net(batch.source).logits, batch.labels)}
