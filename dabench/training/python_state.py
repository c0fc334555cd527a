"""What a method keeps outside its tensors' values: a graph would freeze it, and a checkpoint must save it."""

import io
import pickle
import random
import types
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import nn

from dabench.code_digest import global_names
from dabench.registry import is_plugin_code

_TORCH_ATTRIBUTES = frozenset(vars(nn.Module())) | {"_compiled_call_impl"}
_BY_IDENTITY = (nn.Module, type, types.ModuleType, types.FunctionType, types.BuiltinFunctionType)

Place = tuple[str, str]
"""Where a value lives: a submodule's path and an attribute, or "<owner>" and a name for all else."""


class _Fingerprint(pickle.Pickler):
    """Pickles a value for comparison only, with tensors standing for their addresses."""

    def persistent_id(self, value: object) -> object:
        if isinstance(value, torch.Tensor):
            return id(value), value.data_ptr()
        if isinstance(value, types.GeneratorType):
            frame = value.gi_frame
            return repr(frame and (frame.f_lasti, frame.f_locals))
        return id(value) if isinstance(value, _BY_IDENTITY) else None


class PythonState:
    def __init__(self, method: nn.Module) -> None:
        # The values are held so that no new tensor can take the address of an old one.
        self.values = dict(_values(method))
        self.fingerprints = {place: _fingerprint(value) for place, value in self.values.items()}

    def changed_since(self, earlier: "PythonState") -> list[Place]:
        places = self.fingerprints.keys() | earlier.fingerprints.keys()
        return sorted(p for p in places if self.fingerprints.get(p) != earlier.fingerprints.get(p))


def _fingerprint(value: object) -> bytes:
    if value is None or isinstance(value, int | float | str):
        return repr(value).encode()
    buffer = io.BytesIO()
    pickler = _Fingerprint(buffer)
    pickler.fast = True  # no memo, so equal values give equal bytes
    try:
        pickler.dump(value)
    except Exception:  # anything can be an attribute
        return repr(value).encode()
    return buffer.getvalue()


def _values(method: nn.Module) -> Iterator[tuple[Place, Any]]:
    yield ("<random>", "Python's generator"), random.getstate()
    yield ("<random>", "NumPy's generator"), np.random.get_state()
    classes: set[type] = set()
    for path, module in method.named_modules():
        classes.update(type(module).__mro__)
        for name, value in vars(module).items():
            if name not in _TORCH_ATTRIBUTES:
                yield (path, name), value
        for name, tensor in (*module.named_buffers(recurse=False), *module.named_parameters(recurse=False)):
            yield ("<tensor>", f"{path}.{name}".lstrip(".")), (tensor, tensor.requires_grad)
    for cls in classes:
        functions = [value for value in vars(cls).values() if isinstance(value, types.FunctionType)]
        if any(is_plugin_code(function.__code__.co_filename) for function in functions):
            yield from _shared_values(cls, functions)


def _shared_values(cls: type, functions: list[types.FunctionType]) -> Iterator[tuple[Place, Any]]:
    """Class attributes, and the globals and closure variables that the class's code can reach."""
    yield from (((f"<{cls.__name__}>", name), value) for name, value in vars(cls).items() if name[:2] != "__")
    seen = set()
    while functions:
        function = functions.pop()
        if function in seen or not is_plugin_code(function.__code__.co_filename):
            continue
        seen.add(function)
        names = global_names(function.__code__)
        reached = {name: function.__globals__[name] for name in names if name in function.__globals__}
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
            reached[name] = cell.cell_contents
        for name, value in reached.items():
            if isinstance(value, types.FunctionType):
                functions.append(value)
            elif not isinstance(value, _BY_IDENTITY):
                yield (f"<{function.__module__}>", name), value
