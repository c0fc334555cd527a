from dabench import Archive, StandardDataset


class Pacs(StandardDataset):
    """PACS: seven classes as photographs, paintings, cartoons and sketches (Li et al., 2017)."""

    domains = ("art_painting", "cartoon", "photo", "sketch")
    classes = ("dog", "elephant", "giraffe", "guitar", "horse", "house", "person")
    folders = ("pacs", "kfold")
    aliases = {"art_painting": ("art",)}
    sizes = {"art_painting": (2048,), "cartoon": (2344,), "photo": (1670,), "sketch": (3929,)}
    archives = (Archive("PACS.zip"),)
    homepage = "https://drive.google.com/uc?id=1JFr8f805nMUelQWWmfnJR3y4_SYoN5Pd (DomainBed's copy)"
    credit = "Li, Yang, Song and Hospedales. Deeper, Broader and Artier Domain Generalization. ICCV 2017"

    def tasks(self) -> list[str]:
        """Each domain from the other three."""
        return [f"{'+'.join(name for name in self.domains if name != target)}->{target}" for target in self.domains]
