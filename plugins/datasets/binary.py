"""What the datasets that come as arrays share."""

from __future__ import annotations

import bz2
import gzip
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from dabench import Images, InputError

if TYPE_CHECKING:
    import numpy as np


@contextmanager
def reading(file: Path) -> Iterator[bytes]:
    """Yield a file's content, decompressed, and blame the file for whatever goes wrong in parsing it."""
    try:
        content = file.read_bytes()
        if not content:
            raise ValueError("it is empty")
        decompress = {".gz": gzip.decompress, ".bz2": bz2.decompress}.get(file.suffix.lower())
        yield decompress(content) if decompress else content
    except (InputError, ImportError, MemoryError):
        raise
    except PermissionError as error:
        raise InputError(f"cannot read {file}: {error.strerror}") from None
    except Exception as error:
        raise InputError(f"{file} is damaged ({error}): remove it and get it again") from None


def named(pixels: np.ndarray, labels: np.ndarray, classes: Sequence[str]) -> Images:
    if len(pixels) != len(labels):
        raise ValueError(f"it has {len(labels):,} labels for {len(pixels):,} images")
    if not 0 <= labels.min() <= labels.max() < len(classes):
        raise ValueError(f"it has labels beyond the {len(classes)} classes")
    return Images(pixels, [classes[label] for label in labels.tolist()])
