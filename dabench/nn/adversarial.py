"""Gradient reversal and the domain discriminator."""

import torch
from torch import Tensor, nn
from torch.nn.functional import softplus

from dabench.nn.classifier import mlp


def reverse_gradient(inputs: Tensor, factor: Tensor | float = 1.0) -> Tensor:
    """The same values, with the gradient multiplied by -factor."""
    constant = inputs.detach()
    return constant - factor * (inputs - constant)


def ramp_up(time: Tensor) -> Tensor:
    """2 / (1 + exp(-time)) - 1, which rises from 0 towards 1."""
    return torch.tanh(time / 2)


class Discriminator(nn.Module):
    """Learns to tell the domains apart, while the reversed gradient teaches its inputs to look alike."""

    def __init__(self, inputs: int, hidden: int = 1024) -> None:
        super().__init__()
        self.layers = mlp(inputs, hidden, hidden, 1)

    def forward(self, source: Tensor, target: Tensor, reversal: Tensor | float = 1.0) -> Tensor:
        """The binary cross-entropy of each source image, then of each target image."""
        logits = self.layers(reverse_gradient(torch.cat([source, target]), reversal)).squeeze(1)
        return softplus(torch.cat([-logits[: len(source)], logits[len(source) :]]))
