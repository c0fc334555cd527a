"""All that a method has learned or counted, taken out and put back."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from dabench.training.checkpoint import Unsavable
from dabench.training.python_state import PythonState
from dabench.training.runtime import random_state, restore_random_state


def method_state(method: nn.Module, initial: PythonState) -> dict[str, Any]:
    """Its parameters and buffers, its plain tensors, and the attributes that have changed since `initial`."""
    now = PythonState(method)
    changed = set(now.changed_since(initial))
    if shared := [name for owner, name in changed if owner[:1] == "<" and owner not in ("<random>", "<tensor>")]:
        raise Unsavable(f"the method changes `{shared[0]}`, which is not an attribute of its instance")
    attributes = {
        place: value
        for place, value in now.values.items()
        if place[0][:1] != "<" and (place in changed or isinstance(value, Tensor))
    }
    return {"tensors": _tensors(method), "attributes": attributes}


@torch.no_grad()
def restore_method_state(method: nn.Module, state: dict[str, Any], device: torch.device) -> None:
    for name, tensor in _tensors(method).items():
        saved = state["tensors"][name]
        if saved.shape == tensor.shape and saved.dtype == tensor.dtype:
            tensor.copy_(saved)
        else:  # a buffer that the method has replaced by one of another size
            tensor.data = saved.to(device)
    for (path, name), value in state["attributes"].items():
        setattr(method.get_submodule(path), name, value.to(device) if isinstance(value, Tensor) else value)


@contextmanager
def undone(method: nn.Module, device: torch.device, weights: bool) -> Iterator[None]:
    """Put back the random state and the method's buffers, and its parameters if `weights`, afterwards."""
    generators = random_state(device)
    slots = [
        (module, name, tensor, tensor.detach().clone())
        for module in method.modules()
        for name, tensor in (
            *module.named_buffers(recurse=False),
            *(module.named_parameters(recurse=False) if weights else ()),
        )
    ]
    try:
        yield
    finally:
        with torch.no_grad():
            for module, name, tensor, saved in slots:
                setattr(module, name, tensor)  # a graph holds this tensor's address
                tensor.copy_(saved)
        restore_random_state(generators, device)


def _tensors(method: nn.Module) -> dict[str, Tensor]:
    return {**dict(method.named_parameters()), **dict(method.named_buffers())}
