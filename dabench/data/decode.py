"""One image, from its file or array to square RGB pixels."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageOps


def decode(item: Path | np.ndarray, size: int) -> np.ndarray:
    """A (size, size, 3) uint8 array."""
    with Image.fromarray(item) if isinstance(item, np.ndarray) else Image.open(item) as image:
        image.draft(None, (2 * size, 2 * size))  # large JPEGs decode several times faster at a lower scale
        upright = ImageOps.exif_transpose(image).convert("RGB")
        return np.asarray(upright.resize((size, size), Image.Resampling.BILINEAR))
