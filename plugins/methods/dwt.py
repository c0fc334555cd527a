from typing import Literal

from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from dabench import Batch, ImageBatches, Losses, Method, NotApplicable, Prediction, Recipe, option
from dabench.nn import (
    Backbone,
    Classifier,
    DomainBatchNorm,
    DomainWhitening,
    Teacher,
    batch_norms,
    domain_chunks,
    entropy,
    fit_colouring,
    reestimate_statistics,
)


def min_entropy_consensus(first: Tensor, second: Tensor) -> Tensor:
    return -0.5 * (first.log_softmax(1) + second.log_softmax(1)).amax(1).mean()


class DWT(Method):
    """Domain-specific whitening transform with min-entropy consensus (Roy et al., 2019)."""

    target_loss: Literal["mec", "entropy", "mec-teacher"] = option("mec", "Loss on the target")
    weight: float = option(0.1, "Weight of the target loss", ge=0, search=(0.03, 1.0))
    group_size: int = option(4, "Channels whitened together; 1 is per-domain BatchNorm", ge=1)
    whitened_layers: int | None = option(
        None, "How many BatchNorm layers to whiten; by default those of the stem and first stage", ge=0
    )
    colouring: bool | None = option(None, "Keep the pretrained function; by default if there is one")
    normalise_logits: bool = option(False, "Per-domain BatchNorm on the logits too, as in the digits network")
    decay: float = option(0.99, "Decay of the teacher's moving average", ge=0, lt=1)

    recipe = Recipe(steps=2500, batch_size=18, weight_decay=5e-4, schedule="cosine", crop_area=0.7)

    def network(self, backbone: Backbone) -> Classifier:
        if not batch_norms(backbone):
            raise NotApplicable("DWT needs a fine-tuned backbone with BatchNorm")
        net = Classifier(backbone, self.setting.source_classes)
        if self.normalise_logits:
            net.head = nn.Sequential(net.head, nn.BatchNorm1d(self.setting.source_classes))
        norms = batch_norms(net)
        whitened = backbone.early_norms if self.whitened_layers is None else self.whitened_layers
        if whitened > len(batch_norms(backbone)):
            raise NotApplicable(f"the backbone has only {len(batch_norms(backbone))} BatchNorm layers")
        for position, (name, norm) in enumerate(norms.items()):
            if position >= whitened or self.group_size == 1:
                net.set_submodule(name, DomainBatchNorm(norm))
            elif norm.num_features % self.group_size:
                raise NotApplicable(f"group_size does not divide the {norm.num_features} channels of {name}")
            else:
                net.set_submodule(name, DomainWhitening(norm, self.group_size))
        return net

    def build(self) -> None:
        self.target_views = ("weak",) if self.target_loss == "entropy" else ("weak", "strong")
        self.teacher = Teacher(self.net, self.decay) if self.target_loss == "mec-teacher" else None

    def prepare(self, source: ImageBatches) -> None:
        if self.net.backbone.pretrained if self.colouring is None else self.colouring:
            fit_colouring(self.net, next(iter(source)))
            if self.teacher:
                self.teacher.net.load_state_dict(self.net.state_dict())

    def loss(self, batch: Batch) -> Losses:
        # The weak view goes last: the running statistics follow the last chunk.
        views = batch.views[1:] if self.teacher else batch.views[::-1]
        with domain_chunks(self.net, 1 + len(views)):
            source, *targets = self.net.joint(batch.source, *views)
        if self.teacher:
            targets.append(self.teacher(batch.target))
        if self.target_loss == "entropy":
            target = entropy(targets[0].logits).mean()
        else:
            target = min_entropy_consensus(targets[0].logits, targets[1].logits)
        return {"source": cross_entropy(source.logits, batch.labels), "target": self.weight * target}

    def after_step(self) -> None:
        if self.teacher:
            self.teacher.follow(self.net)

    def calibrate(self, images: ImageBatches) -> None:
        reestimate_statistics(self.teacher or self.net, images.first(4096))

    def predict(self, images: Tensor) -> Prediction:
        return (self.teacher or self.net)(images)
