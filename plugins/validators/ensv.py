from collections.abc import Sequence

import numpy as np

from dabench import Checkpoint, Validator


class EnsV(Validator):
    """Agreement with the mean prediction of all the candidates."""

    def score_all(self, candidates: Sequence[Checkpoint]) -> list[float]:
        ensemble = np.argmax(sum(checkpoint.probabilities for checkpoint in candidates), axis=1)
        return [float(np.mean(checkpoint.logits.argmax(1) == ensemble)) for checkpoint in candidates]
