import warnings

import numpy as np

from dabench import Checkpoint, Validator

MOST_IMAGES = 10_000


class ClassAMI(Validator):
    """Adjusted mutual information between the predicted classes and a k-means clustering of the logits."""

    def score(self, checkpoint: Checkpoint) -> float:
        from sklearn.cluster import KMeans
        from sklearn.exceptions import ConvergenceWarning
        from sklearn.metrics import adjusted_mutual_info_score

        rows = np.random.default_rng(0).permutation(len(checkpoint.logits))[:MOST_IMAGES]
        logits = checkpoint.logits[rows].astype(np.float64)
        classes = logits.argmax(1)
        if len(np.unique(classes)) == 1:
            return 0.0  # one class agrees perfectly with the one cluster of constant logits
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            clusters = KMeans(min(logits.shape), n_init=1, random_state=0).fit_predict(logits)
        return adjusted_mutual_info_score(classes, clusters)
