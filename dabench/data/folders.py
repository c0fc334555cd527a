"""Reading folders of images."""

import os
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from dabench.api.dataset import Images
from dabench.data.names import composed, is_clutter, plain
from dabench.errors import InputError

# Pillow knows these by name, but has no decoder of its own for them or reads them as something else.
_NOT_PHOTOS = {"BUFR", "EPS", "GRIB", "HDF5", "IPTC", "MPEG", "WMF"}
# Pictures that Pillow may not read. They count as images, so that they are named and not left out unseen.
_OTHER_PICTURES = {".avif", ".cr2", ".dng", ".heic", ".heif", ".jxl", ".nef"}
_SIDE_FILES = {".bak", ".crdownload", ".csv", ".json", ".md", ".orig", ".part", ".tmp", ".txt", ".xml", ".xmp"}


def read_class_folders(folder: Path) -> Images:
    """The images at `folder/<class>/...`. Those that lie in `folder` itself have no class."""
    folder = unwrapped(Path(folder))
    files: list[Path] = []
    labels: list[str | None] = []
    for entry in entries(folder):
        found = list(_images_at(entry, (folder.resolve(),)))
        files += found
        labels += [composed(entry.name) if entry.is_dir() else None] * len(found)
    if not files:
        raise InputError(f"there are no images in {folder}")
    return Images(files, labels)


def unwrapped(folder: Path) -> Path:
    """Past `images/`, and past the second folder of the same name that unpacking an archive often makes."""
    inner = subfolders(folder)
    if len(inner) == 1 and not any(entry.is_file() and _is_image(entry) for entry in entries(folder)):
        name = plain(inner[0].name)
        if not inner[0].samefile(folder) and (
            name == "images" or (name == plain(folder.name) and subfolders(inner[0]))
        ):
            return unwrapped(inner[0])
    return folder


def subfolders(folder: Path) -> list[Path]:
    """The folders in a folder, by name, without clutter."""
    return [Path(entry) for entry in entries(folder) if entry.is_dir()]


def entries(folder: Path) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as found:
            return sorted((entry for entry in found if not is_clutter(entry.name)), key=lambda entry: entry.name)
    except FileNotFoundError:
        raise InputError(f"the folder {folder} does not exist") from None
    except OSError as error:
        raise InputError(f"cannot read the folder {folder}: {error.strerror}") from None


@cache
def image_suffixes() -> frozenset[str]:
    from PIL import Image

    known = Image.registered_extensions()
    return frozenset({key for key, format in known.items() if format not in {*_NOT_PHOTOS, "PDF", "PALM"}}).union(
        _OTHER_PICTURES
    )


def _images_at(entry: os.DirEntry[str], above: tuple[Path, ...]) -> Iterator[Path]:
    path = Path(entry)
    if not entry.is_dir():
        if _is_image(entry):
            yield path
    elif (real := path.resolve()) not in above and not above[0].is_relative_to(real):  # a link may lead in a circle
        for inner in entries(path):
            yield from _images_at(inner, (*above, real))


def _is_image(entry: os.DirEntry[str]) -> bool:
    """By its suffix, or else by its first bytes: files saved from the web often have no suffix."""
    suffix = "." + entry.name.rpartition(".")[2].lower()
    if suffix in image_suffixes() or (entry.is_symlink() and not Path(entry).exists()):
        return True  # a dead link may be a whole class, so it too must be named
    if suffix in _SIDE_FILES or suffix.endswith("~") or not entry.is_file():
        return False
    from PIL import Image

    try:
        with Image.open(entry.path) as image:
            return image.format not in _NOT_PHOTOS
    except Exception as error:
        return isinstance(error, Image.DecompressionBombError)
