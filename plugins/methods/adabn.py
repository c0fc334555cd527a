from dabench import ImageBatches, NotApplicable
from dabench.nn import batch_norms, reestimate_statistics
from dabench_plugins.methods.source_only import SourceOnly


class AdaBN(SourceOnly):
    """Source-only training, then BatchNorm statistics from the target (Li et al., 2016)."""

    def build(self) -> None:
        if not batch_norms(self.net.backbone):
            raise NotApplicable("AdaBN needs a fine-tuned backbone with BatchNorm")

    def calibrate(self, images: ImageBatches) -> None:
        reestimate_statistics(self.net, images.first(4096))
