"""Image indexes, class splits, the decoded cache and batched augmentation."""
