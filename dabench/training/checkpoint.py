"""Nested state as one safetensors file: tensors in its body, all else as JSON in its header. No pickle."""

import json
import random
from collections import deque
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import safe_open
from safetensors.torch import save_file
from torch import Tensor

from dabench.files import replacing


class Unsavable(Exception):
    """The state holds a kind of value that only pickle could store."""


def save_state(path: Path, state: object) -> None:
    tensors: dict[str, Tensor] = {}
    header = json.dumps(_encode(state, tensors))
    with replacing(path) as scratch:
        save_file(tensors, scratch, metadata={"state": header})


def load_state(path: Path) -> Any:
    with safe_open(path, "pt") as file:
        return _decode(json.loads(file.metadata()["state"]), file.get_tensor)


def _encode(value: Any, tensors: dict[str, Tensor]) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        return {"array": [np.asarray(value).tolist(), value.dtype.str]}
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, Tensor):
        name = str(len(tensors))
        tensors[name] = value.detach().to("cpu", copy=True, memory_format=torch.contiguous_format)
        return {"tensor": name}
    if isinstance(value, random.Random):
        return {"random": _encode(value.getstate(), tensors)}
    if isinstance(value, np.random.Generator) and isinstance(value.bit_generator, np.random.PCG64):
        return {"generator": value.bit_generator.state}
    if isinstance(value, deque):
        return {"deque": [_encode(list(value), tensors), value.maxlen]}
    if type(value) is dict:
        return {"dict": [_encode(item, tensors) for item in value.items()]}
    if type(value) in (list, tuple, set):
        return {type(value).__name__: [_encode(item, tensors) for item in value]}
    raise Unsavable(f"a {type(value).__name__} cannot be saved")


def _decode(value: Any, tensor: Any) -> Any:
    if not isinstance(value, dict):
        return value
    ((kind, content),) = value.items()
    if kind == "tensor":
        return tensor(content)
    if kind == "array":
        return np.array(*content)[()]
    if kind == "random":
        python_generator = random.Random()
        python_generator.setstate(_decode(content, tensor))
        return python_generator
    if kind == "generator":
        generator = np.random.default_rng()
        generator.bit_generator.state = content
        return generator
    if kind == "deque":
        return deque(_decode(content[0], tensor), content[1])
    container: Any = {"dict": dict, "list": list, "tuple": tuple, "set": set}[kind]
    return container(_decode(item, tensor) for item in content)
