from pathlib import Path
from typing import Any

from dabench import Dataset, Domain, InputError, option, read_class_folders


class Folders(Dataset):
    """Your own images, as <path>/<domain>/<class>/<image>."""

    path: Path = option(help="The folder of the domains, relative to the suite file")

    def __init__(self, data: Path | None = None, **options: Any) -> None:
        super().__init__(data, **options)
        if not self.path.is_dir():
            raise InputError(f"the folder {self.path} does not exist")
        self.domains = sorted(d.name for d in self.path.iterdir() if d.is_dir() and d.name[0] not in "._")

    def load(self, domain: str) -> Domain:
        return Domain(read_class_folders(self.path / domain))
