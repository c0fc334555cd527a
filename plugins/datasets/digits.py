from __future__ import annotations

import bz2
import gzip
from pathlib import Path
from typing import TYPE_CHECKING

from dabench import Dataset, Domain, Images, InputError, Split

if TYPE_CHECKING:
    import numpy as np

DIGIT_SPLITS = {
    "open": Split(known=tuple("0123"), source_unknown=tuple("456"), target_unknown=tuple("789")),
    "open-saito": Split(known=tuple("01234"), target_unknown=tuple("56789")),
}
DIGIT_IMAGES = {"test_crop": 1.0, "crop_area": 1.0, "crop_aspect": 1.0, "flip": False, "shift": 0.07}


class Digits(Dataset):
    """MNIST, USPS, SVHN and MNIST-M, scored on the target's test split."""

    domains = ("mnist", "usps", "svhn", "mnist-m")
    splits = DIGIT_SPLITS
    train = DIGIT_IMAGES | {"image_size": 28}

    def tasks(self) -> list[str]:
        return ["mnist->usps", "usps->mnist", "svhn->mnist", "mnist->mnist-m"]

    def load(self, domain: str) -> Domain:
        folder = self.data / "digits" / domain
        if not folder.is_dir():
            raise InputError(f"the folder {folder} does not exist")
        if domain == "mnist":
            return Domain(_mnist(folder, "train"), _mnist(folder, "t10k"))
        return Domain(_usps(folder / "usps.bz2"), _usps(folder / "usps.t.bz2"))


def _images(pixels: np.ndarray, labels: np.ndarray) -> Images:
    return Images(pixels, [str(label) for label in labels])


def _mnist(folder: Path, part: str) -> Images:
    import numpy as np

    def read(name: str, header: int) -> np.ndarray:
        return np.frombuffer(gzip.decompress((folder / f"{part}-{name}-ubyte.gz").read_bytes()), np.uint8, -1, header)

    return _images(read("images-idx3", 16).reshape(-1, 28, 28), read("labels-idx1", 8))


def _usps(file: Path) -> Images:
    import numpy as np

    text = bz2.decompress(file.read_bytes()).decode().replace(":", " ")
    rows = np.loadtxt(text.splitlines())
    pixels = ((rows[:, 2::2] + 1) / 2 * 255).astype(np.uint8)
    return _images(pixels.reshape(-1, 16, 16), rows[:, 0].astype(int) - 1)
