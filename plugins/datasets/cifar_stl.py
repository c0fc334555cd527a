import pickle
from io import BytesIO
from pathlib import Path
from typing import Any

from dabench import Archive, Domain, Images, StandardDataset
from dabench_plugins.datasets.binary import named, reading

CIFAR_CLASSES = ("airplane", "car", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck")
STL_CLASSES = ("airplane", "bird", "car", "cat", "deer", "dog", "horse", "monkey", "ship", "truck")


class CifarStl(StandardDataset):
    """The nine classes that CIFAR-10 and STL-10 share, at 32 pixels, scored on the target's test split."""

    domains = ("cifar", "stl")
    classes = tuple(name for name in STL_CLASSES if name in CIFAR_CLASSES)
    is_subset = True
    train = {"image_size": 32, "test_crop": 1.0, "crop_area": 1.0, "crop_aspect": 1.0, "shift": 0.0625}
    aliases = {"cifar": ("cifar-10-batches-py", "cifar-10-batches-bin", "cifar10"), "stl": ("stl10_binary", "stl10")}
    folders = ("cifar-stl", *domains, *aliases["cifar"], *aliases["stl"])
    sizes = {"cifar": (45000, 9000), "stl": (4500, 7200)}
    archives = (
        Archive(
            "cifar-10-python.tar.gz",
            "https://www.cs.toronto.edu/~kriz/cifar-10-python.tar.gz",
            "md5:c58f30108f718f92721af3b95e74349a",
            "cifar",
            gives="cifar-10-batches-py",
        ),
        Archive(
            "stl10_binary.tar.gz",
            "http://ai.stanford.edu/~acoates/stl10/stl10_binary.tar.gz",
            "md5:91f7769df0f17e558f3565bffb0c7dfb",
            "stl",
        ),
    )
    homepage = "https://www.cs.toronto.edu/~kriz/cifar.html and https://cs.stanford.edu/~acoates/stl10/"
    credit = "CIFAR-10: Krizhevsky, 2009. STL-10: Coates, Lee and Ng, 2011"

    def load(self, domain: str) -> Domain:
        if domain == "stl":
            parts = [self._stl("train"), self._stl("test")]
        else:
            parts = [self._cifar(*(f"data_batch_{number}" for number in range(1, 6))), self._cifar("test_batch")]
        return Domain(*map(self.canonical, parts))

    def _cifar(self, *names: str) -> Images:
        import numpy as np

        batches = [_cifar_batch(self.require_file("cifar", name, f"{name}.bin")) for name in names]
        pixels = np.concatenate([np.asarray(batch.items) for batch in batches])
        return Images(pixels, [label for batch in batches for label in batch.labels])

    def _stl(self, part: str) -> Images:
        import numpy as np

        with reading(self.require_file("stl", f"{part}_X.bin")) as content:
            pixels = np.frombuffer(content, np.uint8).reshape(-1, 3, 96, 96).transpose(0, 3, 2, 1)  # column by column
        with reading(self.require_file("stl", f"{part}_y.bin")) as content:
            return named(pixels, np.frombuffer(content, np.uint8).astype(int) - 1, STL_CLASSES)


def _cifar_batch(file: Path) -> Images:
    import numpy as np

    with reading(file) as content:
        if file.suffix == ".bin":
            rows = np.frombuffer(content, np.uint8).reshape(-1, 1 + 3 * 32 * 32)
            values, labels = rows[:, 1:], rows[:, 0]
        else:
            batch = _ArraysOnly(BytesIO(content), encoding="latin1").load()
            values, labels = batch["data"], np.array(batch["labels"])
        return named(values.reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1), labels, CIFAR_CLASSES)


class _ArraysOnly(pickle.Unpickler):
    """A plain unpickler would run whatever a downloaded file asks it to."""

    ALLOWED = {
        ("_codecs", "encode"),
        ("numpy", "dtype"),
        ("numpy", "ndarray"),
        ("numpy._core.multiarray", "_reconstruct"),
        ("numpy._core.numeric", "_frombuffer"),
    }

    def find_class(self, module: str, name: str) -> Any:
        module = module.replace("numpy.core.", "numpy._core.")
        if (module, name) not in self.ALLOWED:
            raise pickle.UnpicklingError(f"it asks for {module}.{name}, which is no part of an array")
        return super().find_class(module, name)
