import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from dabench import Batch, Losses, Method, Prediction, option
from dabench.nn import gaussian_kernel, mmd, ramp_up


def joint_mmd(source: Prediction, target: Prediction, kernels: int, bandwidth: float) -> Tensor:
    """MMD under the product of a kernel on the features and one on the class probabilities."""
    on_features = gaussian_kernel(torch.cat([source.features, target.features]), kernels)
    on_classes = gaussian_kernel(torch.cat([source.logits, target.logits]).softmax(1), 1, bandwidth)
    return mmd(on_features * on_classes, len(source.logits))


class JAN(Method):
    """Joint adaptation network: match the joint distribution of features and predictions (Long et al., 2017)."""

    weight: float = option(1.0, "Final weight of the joint MMD", ge=0, search=(0.1, 10.0))
    kernels: int = option(5, "Number of Gaussian kernels on the features", ge=1, le=32)
    bandwidth: float = option(1.68, "Bandwidth of the kernel on the probabilities", gt=0)

    def loss(self, batch: Batch) -> Losses:
        source, target = self.net.joint(batch.source, batch.target)
        discrepancy = ramp_up(10 * batch.progress) * joint_mmd(source, target, self.kernels, self.bandwidth)
        return {"source": cross_entropy(source.logits, batch.labels), "jmmd": self.weight * discrepancy}
