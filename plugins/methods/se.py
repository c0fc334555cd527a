from torch import Tensor
from torch.nn.functional import cross_entropy

from dabench import Batch, Losses, Method, Prediction, Recipe, option
from dabench.nn import Teacher, class_balance, consistency


class SelfEnsembling(Method):
    """Self-ensembling: agree with a mean teacher on confident target images (French et al., 2018)."""

    weight: float = option(10.0, "Weight of the consistency loss", ge=0, search=(1.0, 100.0))
    balance: float = option(0.1, "Weight of the class-balance loss", ge=0, search=(0.01, 1.0))
    threshold: float = option(0.9, "Confidence above which the teacher is followed", ge=0, le=1)
    decay: float = option(0.99, "Decay of the teacher's moving average", ge=0, lt=1)

    recipe = Recipe(steps=2000, optimizer="adam", lr=1e-4, weight_decay=0, schedule="constant", crop_area=0.6)
    target_views = ("strong", "weak")

    def build(self) -> None:
        self.teacher = Teacher(self.net, self.decay)

    def loss(self, batch: Batch) -> Losses:
        return {"source": cross_entropy(self.net(batch.source).logits, batch.labels)} | self.adapt(batch)

    def adapt(self, batch: Batch) -> dict[str, Tensor]:
        student = self.net(batch.views[0]).logits.softmax(1)
        teacher_logits = self.teacher(batch.views[1]).logits
        teacher = teacher_logits.softmax(1)
        confident = (teacher.amax(1) > self.threshold).to(teacher.dtype)
        weights = self.image_weights(teacher_logits, confident)
        return {
            "consistency": self.weight * (weights * consistency(student, teacher)).mean(),
            "balance": self.balance * confident.mean() * class_balance(student),
        }

    def image_weights(self, teacher_logits: Tensor, confident: Tensor) -> Tensor:
        return confident

    def after_step(self) -> None:
        self.teacher.follow(self.net)

    def predict(self, images: Tensor) -> Prediction:
        return self.teacher(images)
