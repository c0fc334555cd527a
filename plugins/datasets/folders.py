from functools import cache
from pathlib import Path
from typing import Any

from dabench import Dataset, Domain, Images, InputError, option, read_class_folders, subfolders

TRAIN_FOLDERS = ("train", "training")
TEST_FOLDERS = ("test", "testing", "val", "valid", "validation")
"""The first that is there is scored."""


class Folders(Dataset):
    """Your own images, as <path>/<domain>/<class>/<image>."""

    path: Path = option(help="The folder of the domains, relative to the suite file")
    unlabelled: list[str] = option([], "Domains whose folders are not classes")

    def __init__(self, data: Path | None = None, **options: Any) -> None:
        super().__init__(data, **options)
        self.domains = [folder.name for folder in subfolders(self.path) if not folder.name.startswith("_")]
        if strays := set(self.unlabelled) - set(self.domains):
            raise InputError(f"`unlabelled` has domains that {self.path} lacks: {', '.join(sorted(strays))}")
        self._read = cache(self._read_domain)

    def has_labels(self, domain: str) -> bool:
        return any(self.load(domain).train.labels)

    def load(self, domain: str) -> Domain:
        return self._read(domain)

    def _read_domain(self, domain: str) -> Domain:
        inner = {folder.name.lower(): folder for folder in subfolders(self.path / domain)}
        train, test = ([inner[name] for name in names if name in inner] for names in (TRAIN_FOLDERS, TEST_FOLDERS))
        folders = [*train, *test[:1]] if len(train) == 1 and len(inner) == 1 + len(test) else [self.path / domain]
        parts = map(read_class_folders, folders)
        if domain in self.unlabelled:
            return Domain(*(Images(part.items, [None] * len(part.items)) for part in parts))
        return Domain(*parts)
