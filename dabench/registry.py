"""Finding plugins: installed entry points, and files that a suite names."""

import importlib.util
import pkgutil
import sys
import traceback
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache, partial
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any, Literal

import pluggy

from dabench.api import hooks
from dabench.errors import InputError, unknown_name
from dabench.files import digest

Kind = Literal["method", "dataset", "validator"]
KINDS: tuple[Kind, ...] = ("method", "dataset", "validator")


class BrokenPlugin(InputError):
    """A plugin is registered, but its code does not load."""


@dataclass(frozen=True)
class Entry:
    origin: str
    """The package or file that registered it."""
    target: type | str


class Registry:
    def __init__(self, files: Iterable[Path] = ()) -> None:
        self.files = tuple(files)
        self.problems: list[str] = []
        """Why each plugin that did not load is broken."""
        self.entries: dict[Kind, dict[str, list[Entry]]] = {kind: {} for kind in KINDS}
        for point in entry_points(group="dabench"):
            self._load_plugin(point.dist.name if point.dist else point.value, point.load)
        for file in self.files:
            if not file.is_file():
                raise InputError(f"the plugin file {file} does not exist")
            self._load_plugin(str(file), partial(_import_file, file))

    def add(self, kind: Kind, name: str, target: type | str, origin: str) -> None:
        entries = self.entries[kind].setdefault(name, [])
        if all(entry.target != target for entry in entries):
            entries.append(Entry(origin, target))

    def entry(self, kind: Kind, name: str) -> Entry:
        entries = self.entries[kind].get(name)
        if not entries:
            raise InputError("\n".join([str(unknown_name(kind, name, self.entries[kind])), *self.problems]))
        if len(entries) > 1:
            origins = " and by ".join(entry.origin for entry in entries)
            raise InputError(f"the {kind} {name!r} is registered by {origins}: rename or remove one")
        return entries[0]

    def load(self, kind: Kind, name: str) -> Any:
        """The class registered under `name`."""
        entry = self.entry(kind, name)
        if not isinstance(entry.target, str):
            return entry.target
        try:
            return pkgutil.resolve_name(entry.target)
        except Exception as error:
            raise BrokenPlugin(f"the {kind} {name!r} of {entry.origin} is broken: {explain(error)}") from None

    def _load_plugin(self, origin: str, load: Callable[[], object]) -> None:
        # A manager per plugin, because pluggy's own loader stops at the first broken one.
        manager = pluggy.PluginManager("dabench")
        manager.add_hookspecs(hooks)
        try:
            manager.register(load())
            manager.check_pending()
            found = [
                (kind, name, target)
                for kind in KINDS
                for mapping in getattr(manager.hook, f"dabench_{kind}s")()
                for name, target in mapping.items()
            ]
            if not found:
                raise LookupError("it registers nothing: add a `@dabench.hookimpl` such as dabench_methods")
        except Exception as error:
            self.problems.append(f"The plugin {origin} did not load: {explain(error)}")
            return
        for kind, name, target in found:
            self.add(kind, name, target, origin)


def explain(error: BaseException) -> str:
    """An exception in one line, with the last line of a plugin's code that it passed through."""
    summary = f"{type(error).__name__}: {error}"
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if is_plugin_code(frame.filename)]
    if not frames:
        return summary
    return f"{summary} (at {frames[-1].filename}:{frames[-1].lineno}: {frames[-1].line})"


@cache
def is_plugin_code(filename: str) -> bool:
    """Whether a file is none of Python's, dabench's own or a numerical library's."""
    path = Path(filename)
    if filename.startswith(("<frozen", "<string>")) or path.is_relative_to(Path(__file__).parent):
        return False
    if "site-packages" in path.parts:
        return path.parts[path.parts.index("site-packages") + 1] not in _LIBRARIES
    return not path.is_relative_to(Path(traceback.__file__).parent)


_LIBRARIES = frozenset(
    {"torch", "torchvision", "timm", "numpy", "scipy", "sklearn", "PIL", "pluggy", "pydantic", "safetensors"}
)


def _import_file(file: Path) -> object:
    name = f"_dabench_plugin_{digest(str(file.resolve()))}"
    spec = importlib.util.spec_from_file_location(name, file)
    if spec is None:
        raise ImportError("a plugin file must end in .py")
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    if str(file.parent) not in sys.path:
        sys.path.append(str(file.parent))  # so that it can import the files beside it
    # Compiled from source: cached bytecode misses an edit made within a second of the last.
    exec(compile(file.read_bytes(), str(file), "exec"), vars(module))
    return module
