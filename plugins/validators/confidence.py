"""Validators that reward confident, and diverse, predictions."""

import numpy as np

from dabench import Checkpoint, Validator


class Entropy(Validator):
    """Minus the mean entropy of the target's predictions."""

    def score(self, checkpoint: Checkpoint) -> float:
        return -entropy(checkpoint.probabilities).mean()


class InformationMaximisation(Validator):
    """The entropy of the mean prediction, less the mean entropy: confident, and spread over the classes."""

    def score(self, checkpoint: Checkpoint) -> float:
        probabilities = checkpoint.probabilities
        return entropy(probabilities.mean(0)) - entropy(probabilities).mean()


class NuclearNorm(Validator):
    """The nuclear norm of the matrix of predictions, per image."""

    def score(self, checkpoint: Checkpoint) -> float:
        probabilities = checkpoint.probabilities
        return np.linalg.norm(probabilities, "nuc") / len(probabilities)


def entropy(probabilities: np.ndarray) -> np.ndarray:
    return -(probabilities * np.log(probabilities.clip(np.finfo(float).tiny))).sum(-1)
