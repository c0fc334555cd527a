"""The mean teacher."""

from copy import deepcopy

import torch
from torch import Tensor, nn
from torch.optim.swa_utils import get_ema_multi_avg_fn

from dabench.nn.classifier import Classifier, Prediction


class Teacher(nn.Module):
    """A moving average of a network's parameters. Its BatchNorm statistics come from what it is shown."""

    def __init__(self, student: Classifier, decay: float = 0.99) -> None:
        super().__init__()
        self.net = deepcopy(student).requires_grad_(False)
        self.decay = decay

    @torch.no_grad()
    def forward(self, images: Tensor) -> Prediction:
        return self.net(images)

    def follow(self, student: Classifier) -> None:
        """Move towards the student. Call it from `Method.after_step`."""
        get_ema_multi_avg_fn(self.decay)(list(self.net.parameters()), list(student.parameters()), None)
