"""Identifying images by their content."""

import hashlib
import json
import os
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from dabench.api.dataset import Images
from dabench.data.cache import cache_folder, writing_to_cache
from dabench.data.names import itemised
from dabench.data.progress import in_parallel
from dabench.errors import InputError
from dabench.files import digest, file_digest, write_text

SETTLING_NS = 2 * 10**9
"""File systems' clocks are coarse: a file this new may change again and keep its time stamps."""


@dataclass(frozen=True)
class ImageIndex:
    """Images in the order of their digests, which no renaming or relabelling changes."""

    key: str
    """Digest of all the content, and of no label."""
    items: Sequence[Path] | np.ndarray
    digests: np.ndarray
    labels: np.ndarray
    """Class names, with "" for an image that has none."""
    may_lack: Sequence[str] = ()
    class_order: Sequence[str] = ()


def build_index(images: Images) -> ImageIndex:
    items = checked_items(images)
    found = [array_digest(image) for image in items] if isinstance(items, np.ndarray) else _file_digests(items)
    digests = np.array(found, dtype="S32")
    labels = np.array(["" if label is None else str(label) for label in images.labels])
    order = np.lexsort((labels, digests))
    ordered = items[order] if isinstance(items, np.ndarray) else [items[i] for i in order]
    key = hashlib.sha256(digests[order].tobytes()).hexdigest()[:16]
    return ImageIndex(key, ordered, digests[order], labels[order], images.may_lack, images.class_order)


def checked_items(images: Images) -> list[Path] | np.ndarray:
    items = images.items
    if len(items) != len(images.labels):
        raise InputError(f"there are {len(items)} images but {len(images.labels)} labels")
    if len(items) == 0:
        raise InputError("there are no images")
    if not isinstance(items, np.ndarray):
        if not all(isinstance(item, str | Path) for item in items):
            raise InputError("images are a list of paths, or one numpy array")
        return [item if isinstance(item, Path) else Path(item) for item in items]
    if items.dtype != np.uint8 or not (items.ndim == 3 or (items.ndim == 4 and items.shape[3] == 3)):
        raise InputError(f"an array of images is uint8, (N, H, W) or (N, H, W, 3), not {items.dtype} {items.shape}")
    return items


def array_digest(image: np.ndarray) -> str:
    return hashlib.sha256(str(image.shape).encode() + image.tobytes()).hexdigest()[:32]


def _file_digests(files: Sequence[Path]) -> list[str]:
    """Digests of files, reading only those that changed since the last time."""
    names = [str(file.absolute()) for file in files]
    memo = cache_folder() / "digests" / f"{digest(os.path.commonpath(names))}.json"
    try:
        known = json.loads(memo.read_bytes())
    except (OSError, ValueError):
        known = {}
    fresh, unreadable = {}, []

    def identify(row: int) -> str:
        name = names[row]
        try:
            status = files[row].stat()
            stamp = [status.st_size, status.st_mtime_ns, status.st_ctime_ns]
            if known.get(name, [])[:3] == stamp:
                return known[name][3]
            settled = time.time_ns() - status.st_ctime_ns > SETTLING_NS
            found = file_digest(files[row])
        except OSError as error:
            unreadable.append(f"{name}: {error.strerror}")
            return ""
        if settled:
            fresh[name] = [*stamp, found]
        return found

    digests = list(in_parallel(identify, range(len(files)), f"Indexing {len(files):,} images", chunk=256))
    if fresh:
        with writing_to_cache():
            write_text(memo, json.dumps(known | fresh))
    if unreadable:
        raise InputError(itemised("these images cannot be read", sorted(unreadable)))
    return digests
