from dabench import Dataset, Domain, read_class_folders


class OfficeCaltech10(Dataset):
    """Office-Caltech-10: the ten classes that Office-31 shares with Caltech-256 (Gong et al., 2012)."""

    domains = ("amazon", "caltech", "dslr", "webcam")

    def load(self, domain: str) -> Domain:
        return Domain(read_class_folders(self.data / "office_caltech_10" / domain))
