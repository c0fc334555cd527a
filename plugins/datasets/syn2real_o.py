from dabench import Split, StandardDataset
from dabench_plugins.datasets.visda2017 import CLASSES, VisDA2017, visda_archives


class Syn2RealO(StandardDataset):
    """Syn2Real-O (VisDA-2018): VisDA's 12 classes, with unknown objects in both domains (Peng et al., 2018)."""

    domains = VisDA2017.domains
    classes = (*CLASSES, "other")
    metric = "class_accuracy"
    splits = {"open": Split(known=CLASSES, source_unknown=("other",), target_unknown=("other",))}
    default_split = "open"
    folders = ("syn2real-o", "syn2real", "visda2018", "visda18", "visda2018-openset")
    aliases = {**VisDA2017.aliases, "other": ("unknown",)}
    sizes = {"synthetic": (142766,), "real": (55281,)}
    archives = visda_archives("http://csr.bu.edu/ftp/visda/2018/openset")
    homepage = "https://github.com/VisionLearningGroup/visda-2018-public"
    credit = "Peng et al. Syn2Real: A New Benchmark for Synthetic-to-Real Visual Domain Adaptation. 2018"
    terms = "non-commercial research and education; no redistribution"

    def tasks(self) -> list[str]:
        return ["synthetic->real"]
