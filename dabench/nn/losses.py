"""Loss terms that several methods share."""

from torch import Tensor


def entropy(logits: Tensor) -> Tensor:
    """The entropy of each row's softmax."""
    log_probabilities = logits.log_softmax(-1)
    return -(log_probabilities.exp() * log_probabilities).sum(-1)


def certainty_weights(logits: Tensor) -> Tensor:
    """1 + exp(-entropy) for each row, scaled to a mean of 1, without gradient."""
    weights = 1 + (-entropy(logits.detach())).exp()
    return weights / weights.mean()


def masked_mean(values: Tensor, mask: Tensor) -> Tensor:
    """`values[mask].mean()` with fixed shapes, and 0 where the mask is empty."""
    return (values * mask).sum() / mask.sum().clamp_min(1)


def consistency(student: Tensor, teacher: Tensor) -> Tensor:
    """Each image's mean squared difference between two rows of probabilities."""
    return (student - teacher).square().mean(1)


def class_balance(probabilities: Tensor) -> Tensor:
    """Binary cross-entropy of the batch's mean prediction against the uniform one, summed over classes."""
    mean = probabilities.mean(0).clamp(1e-6, 1 - 1e-6)
    uniform = 1 / len(mean)
    return -(uniform * mean.log() + (1 - uniform) * (-mean).log1p()).sum()
