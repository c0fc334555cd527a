"""Where derived data is kept, and how an entry is made once however many processes want it."""

import os
from collections.abc import Callable
from pathlib import Path

from filelock import FileLock
from platformdirs import user_cache_path

from dabench.files import replacing


def cache_folder() -> Path:
    return Path(os.environ.get("DABENCH_CACHE") or user_cache_path("dabench")).expanduser().absolute()


def ensure(path: Path, write: Callable[[Path], None]) -> Path:
    """Return `path`, having called `write` on a scratch file for it if it did not exist."""
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(path.with_suffix(".lock")):
            if not path.exists():
                with replacing(path) as scratch:
                    write(scratch)
    return path
