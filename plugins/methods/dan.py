from typing import Literal

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from dabench import Batch, Losses, Method, Prediction, Recipe, option
from dabench.nn import gaussian_kernel, mmd


class DAN(Method):
    """Deep adaptation network: multi-kernel MMD on several layers (Long et al., 2015)."""

    weight: float = option(1.0, "Weight λ of each layer's MMD", ge=0, search=(0.1, 3.0))
    layers: tuple[Literal["backbone", "neck", "logits"], ...] = option(("neck", "logits"), "Adapted layers")
    kernels: int = option(5, "Number of Gaussian kernels, a factor of 2 apart", ge=1, le=32)
    estimator: Literal["quadratic", "linear"] = option("quadratic", "Estimator of the MMD")

    recipe = Recipe(steps=2500, lr=0.01)

    def loss(self, batch: Batch) -> Losses:
        return self.align(batch)[0]

    def align(self, batch: Batch, weights: Tensor | None = None) -> tuple[dict[str, Tensor], Prediction]:
        """The source and MMD terms under these weights of the source images, and the target's outputs."""
        sources = len(batch.source)
        pooled = self.net.backbone(torch.cat([batch.source, batch.target]))
        features = self.net.neck(pooled)
        logits = self.net.head(features)
        outputs = {"backbone": pooled, "neck": features, "logits": logits}
        terms = {"source": cross_entropy(logits[:sources], batch.labels)}
        for layer in self.layers:
            kernel = gaussian_kernel(outputs[layer], self.kernels)
            terms[f"mmd_{layer}"] = self.weight * mmd(kernel, sources, weights, self.estimator)
        return terms, Prediction(logits[sources:], features[sources:])
