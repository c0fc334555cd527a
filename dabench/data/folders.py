"""Reading a folder of class folders."""

from pathlib import Path

from dabench.api.dataset import Images
from dabench.errors import InputError

SUFFIXES = {".jpg", ".jpeg", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".ppm", ".pgm"}


def read_class_folders(folder: Path) -> Images:
    """The images at `folder/<class>/...`."""
    if not folder.is_dir():
        raise InputError(f"the folder {folder} does not exist")
    files, labels = [], []
    for file in sorted(folder.glob("*/**/*")):
        parts = file.relative_to(folder).parts
        if file.suffix.lower() in SUFFIXES and not any(part.startswith((".", "__MACOSX")) for part in parts):
            files.append(file)
            labels.append(parts[0])
    return Images(files, labels)
