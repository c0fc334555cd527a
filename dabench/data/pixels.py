"""The decoded cache: one memory-mapped array per set of images and size."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np

from dabench.data.cache import cache_folder, ensure
from dabench.data.decode import decode
from dabench.data.index import ImageIndex
from dabench.errors import InputError

CHUNK = 256


def pixels_path(key: str, size: int) -> Path:
    return cache_folder() / "pixels" / f"{key}-{size}.npy"


def ensure_pixels(index: ImageIndex, size: int) -> Path:
    """Decode the images unless that has been done, naming every unreadable one."""
    return ensure(pixels_path(index.key, size), partial(_write_pixels, index, size))


def _write_pixels(index: ImageIndex, size: int, path: Path) -> None:
    count = len(index.items)
    pixels = np.lib.format.open_memmap(path, "w+", np.uint8, (count, size, size, 3))
    unreadable = []

    def fill(start: int) -> None:
        for row in range(start, min(start + CHUNK, count)):
            try:
                pixels[row] = decode(index.items[row], size)
            except (OSError, ValueError, SyntaxError) as error:
                unreadable.append(f"  {index.items[row]}: {error}")

    with ThreadPoolExecutor() as pool:  # Pillow releases the GIL while it decodes and resizes
        list(pool.map(fill, range(0, count, CHUNK)))
    if unreadable:
        raise InputError("\n".join(["these images cannot be read:", *sorted(unreadable)]))
    pixels.flush()
