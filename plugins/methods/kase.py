import math
from typing import Literal

from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy

from dabench import Batch, Losses, NotApplicable, Prediction, option
from dabench.nn import Backbone, Classifier, bottleneck, entropy, masked_mean, mlp
from dabench_plugins.methods.se import SelfEnsembling


class DetectingClassifier(Classifier):
    """A classifier of the known classes, and a detector that reads its logits but does not train them."""

    def __init__(self, backbone: Backbone, known: int) -> None:
        super().__init__(backbone, known, bottleneck(backbone.width, 512, dropout=0.5), 512)
        self.detector = mlp(known, 48, 24, 1, dropout=0.2)

    def forward(self, images: Tensor) -> Prediction:
        """`unknown` is the detector's logit."""
        logits, features, _ = super().forward(images)
        return Prediction(logits, features, self.detector(logits.detach()).squeeze(1))


class KASE(SelfEnsembling):
    """Known-class aware self-ensemble, for open sets with unknown source images (Lian et al., 2019)."""

    kar: bool = option(True, "Known-class aware recognition: be unsure on unknown source images")
    kaa: bool = option(True, "Known-class aware adaptation: weight target images, in place of a threshold")
    weighting: Literal["intent", "printed", "none"] = option(
        "intent", "KAA's weight: exp(-H) as intended, exp(H / C) as printed, or 1"
    )
    entropy_weight: float = option(1.0, "Weight of KAR's entropy term", ge=0, search=(0.3, 10.0))
    threshold: float = option(0.6, "Confidence that counts towards the class-balance loss", ge=0, le=1)
    rejection: Literal["detector", "entropy"] = option(
        "detector", "Reject by the detector, or where the entropy is over half of its maximum"
    )

    def network(self, backbone: Backbone) -> Classifier:
        if not self.setting.source_has_unknown:
            raise NotApplicable('KASE needs source images labelled "unknown"')
        return DetectingClassifier(backbone, self.setting.known)

    def loss(self, batch: Batch) -> Losses:
        logits, _, detection = self.net(batch.source)
        unknown = batch.labels == self.setting.known
        errors = cross_entropy(logits, batch.labels * ~unknown, reduction="none")
        terms = {
            "source": masked_mean(errors, ~unknown),
            "detector": binary_cross_entropy_with_logits(detection, unknown.to(logits.dtype)),
        }
        if self.kar:
            terms["entropy"] = -self.entropy_weight * masked_mean(entropy(logits), unknown) / self.setting.known
        return terms | self.adapt(batch)

    def image_weights(self, teacher_logits: Tensor, confident: Tensor) -> Tensor:
        if not self.kaa:
            return confident
        sign = {"intent": -1, "printed": 1 / self.setting.known, "none": 0}[self.weighting]
        return (sign * entropy(teacher_logits)).exp()

    def predict(self, images: Tensor) -> Prediction:
        logits, features, detection = self.teacher(images)
        if self.rejection == "entropy":
            return Prediction(logits, features, entropy(logits) / math.log(max(self.setting.known, 2)))
        return Prediction(logits, features, detection.sigmoid())
