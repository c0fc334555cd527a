"""Identifying images by their content."""

import hashlib
import json
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from dabench.api.dataset import Images
from dabench.data.cache import cache_folder
from dabench.errors import InputError
from dabench.files import digest, file_digest, write_text


@dataclass(frozen=True)
class ImageIndex:
    """Images in the order of their digests, which no renaming or relabelling changes."""

    key: str
    """Digest of all the content, and of no label."""
    items: Sequence[Path] | np.ndarray
    digests: np.ndarray
    labels: np.ndarray
    """Class names, with "" for an image that has none."""


def build_index(images: Images) -> ImageIndex:
    items = images.items
    if len(items) != len(images.labels):
        raise InputError(f"there are {len(items)} images but {len(images.labels)} labels")
    if len(items) == 0:
        raise InputError("there are no images")
    if isinstance(items, np.ndarray):
        shape = str(items.shape[1:]).encode()
        found = [hashlib.sha256(shape + image.tobytes()).hexdigest()[:32] for image in items]
    else:
        found = _file_digests(items)
    digests = np.array(found, dtype="S32")
    labels = np.array(["" if label is None else str(label) for label in images.labels])
    order = np.lexsort((labels, digests))
    ordered = items[order] if isinstance(items, np.ndarray) else [items[i] for i in order]
    key = hashlib.sha256(digests[order].tobytes()).hexdigest()[:16]
    return ImageIndex(key, ordered, digests[order], labels[order])


def _file_digests(files: Sequence[Path]) -> list[str]:
    """Digests of files, reading only those that changed since the last time."""
    names = [str(file.absolute()) for file in files]
    memo = cache_folder() / "digests" / f"{digest(os.path.commonpath(names))}.json"
    known = json.loads(memo.read_bytes()) if memo.exists() else {}
    fresh = {}
    for name, file in zip(names, files, strict=True):
        try:
            status = file.stat()
            stamp = [status.st_size, status.st_mtime_ns, status.st_ctime_ns]
            if known.get(name, [])[:3] != stamp:
                fresh[name] = known[name] = [*stamp, file_digest(file)]
        except OSError as error:
            raise InputError(f"cannot read {file}: {error.strerror}") from None
    if fresh:
        write_text(memo, json.dumps(known))
    return [known[name][3] for name in names]
