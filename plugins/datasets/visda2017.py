from dabench import Archive, Split, StandardDataset

CLASSES = tuple("aeroplane bicycle bus car horse knife motorcycle person plant skateboard train truck".split())
VEHICLES = ("bicycle", "bus", "car", "motorcycle", "train", "truck")
FOLDERS = {"synthetic": "train", "real": "validation"}


def visda_archives(address: str) -> list[Archive]:
    return [Archive(f"{name}.tar", f"{address}/{name}.tar", domain=domain) for domain, name in FOLDERS.items()]


class VisDA2017(StandardDataset):
    """VisDA-2017: 12 classes, from rendered models to photographs (Peng et al., 2017)."""

    domains = tuple(FOLDERS)
    classes = CLASSES
    metric = "class_accuracy"
    splits = {
        "open": Split(known=VEHICLES, target_unknown=tuple(name for name in CLASSES if name not in VEHICLES)),
        "partial": Split(known=CLASSES[:6], source_only=CLASSES[6:]),
        "universal": Split(known=CLASSES[:6], source_only=CLASSES[6:9], target_unknown=CLASSES[9:]),
    }
    folders = ("visda2017", "visda17", "visda-c", "visda")
    aliases = {"synthetic": ("train",), "real": ("validation", "val"), "aeroplane": ("airplane", "plane")}
    sizes = {"synthetic": (152397,), "real": (55388,)}
    archives = visda_archives("http://csr.bu.edu/ftp/visda17/clf")
    homepage = "https://github.com/VisionLearningGroup/taskcv-2017-public"
    credit = "Peng et al. VisDA: The Visual Domain Adaptation Challenge. arXiv:1710.06924"
    terms = "non-commercial research"

    def tasks(self) -> list[str]:
        return ["synthetic->real"]
