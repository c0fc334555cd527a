"""Names of files, folders and classes, as people and their tools spell them."""

import re
import unicodedata
from collections.abc import Iterable

CLUTTER = frozenset(
    {"__macosx", "__pycache__", "@eadir", "#recycle", "$recycle.bin", "system volume information", "lost+found"}
    | {"thumbs.db", "ehthumbs.db", "desktop.ini", "icon\r", "paxheader", "pax_global_header"}
)
MOST_NAMED = 20
_SEPARATORS = re.compile(r"(?<!\d)[\W_]+|[\W_]+(?!\d)")


def is_clutter(name: str) -> bool:
    """Whether an operating system or an archiver left this file or folder."""
    return name.startswith((".", "PaxHeaders.")) or name.lower() in CLUTTER


def composed(name: str) -> str:
    """macOS stores an accent apart from its letter; keyboards do not."""
    return unicodedata.normalize("NFC", name)


def plain(name: str) -> str:
    """What `Real World`, `Real_World` and `realworld` have in common."""
    return _SEPARATORS.sub("", unicodedata.normalize("NFKC", name).casefold())


def itemised(heading: str, items: Iterable[object], most: int | None = None) -> str:
    """A heading, then the items one to a line."""
    lines = [f"  {item}" for item in items]
    if most is not None and len(lines) > most:
        lines[most:] = [f"  and {len(lines) - most:,} more"]
    return "\n".join([f"{heading}:", *lines])
