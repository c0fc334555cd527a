"""Finding out, on any device, whether a step can be replayed as a graph, and which line prevents it."""

import linecache
import sys
from collections.abc import Callable
from dataclasses import dataclass
from types import FrameType
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from dabench.registry import is_plugin_code
from dabench.training.python_state import Place, PythonState

T = TypeVar("T")

READS = "reads a tensor's value in Python; keep it a tensor and use `torch.where` in place of `if`"
SHAPES = "makes a tensor whose shape depends on values; multiply by a mask, or use `masked_mean`"
UPLOADS = "makes a tensor from Python data at every step; make it once in `build`, as an `nn.Buffer`"
WAITS = "waits for the device to check its result; use an `_ex` variant, or move it to `refresh`"
VARIES = "runs other operations or constants from one step to the next; use `batch.step` or `batch.progress`"
KEEPS = (
    "changes {name}, which a replayed graph would not; use `batch.step`, torch's random numbers, "
    "or an `nn.Buffer` updated in place"
)
_FUNCTIONS = {
    **dict.fromkeys(["item", "tolist", "numpy", "cpu", "__bool__", "__float__", "__int__", "__index__"], READS),
    **dict.fromkeys(["__array__", "__format__", "__repr__", "equal", "allclose"], READS),
    **dict.fromkeys(["tensor", "new_tensor"], UPLOADS),
}
_OPERATIONS = {
    **dict.fromkeys(["nonzero", "masked_select", "bincount", "_unique2", "unique_dim"], SHAPES),
    **dict.fromkeys(["_linalg_check_errors", "_linalg_svd", "_linalg_eigh", "linalg_eig", "linalg_pinv"], WAITS),
}


@dataclass(frozen=True)
class Obstacle:
    line: tuple[str, int] | None
    reason: str

    def __str__(self) -> str:
        if self.line is None:
            return f"the step {self.reason}"
        file, number = self.line
        return f"{file}:{number} `{linecache.getline(file, number).strip()}` {self.reason}"


class StepWatch:
    """Watches real training steps, and changes nothing in them. The first may set things up."""

    STEPS = 3

    def __init__(self, method: nn.Module) -> None:
        self.method = method
        self.steps = 0
        self.obstacle: Obstacle | None = None
        self._trace: list[tuple[str, tuple[str, int] | None]] = []

    @property
    def finished(self) -> bool:
        return self.steps >= self.STEPS

    def run(self, step: Callable[[], T]) -> T:
        self.steps += 1
        if self.steps == 1:
            return step()
        before, previous, self._trace = PythonState(self.method), self._trace, []
        finder = _ChangeFinder(self.method, before)
        tracer = sys.gettrace()
        if self.obstacle and self.obstacle.line is None:  # slow, so only once there is a change to find
            sys.settrace(finder.on_event)
        try:
            with _Functions(self), _Operations(self):
                result = step()
        finally:
            sys.settrace(tracer)
        if changed := PythonState(self.method).changed_since(before):
            self.found(Obstacle(finder.culprit, KEEPS.format(name=_name(changed[0]))))
        elif previous and previous != self._trace:
            lines = (new[1] for old, new in zip(previous, self._trace, strict=False) if old != new)
            self.found(Obstacle(next(lines, None), VARIES))
        return result

    def found(self, obstacle: Obstacle) -> None:
        if self.obstacle is None or self.obstacle.line is None:
            self.obstacle = obstacle

    def record(self, operation: str) -> None:
        self._trace.append((operation, _author_line()))


class _Functions(TorchFunctionMode):
    """Sees the calls that leave the device before any operator runs."""

    def __init__(self, watch: StepWatch) -> None:
        super().__init__()
        self.watch = watch

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        reason = _FUNCTIONS.get(getattr(func, "__name__", ""))
        if reason and (line := _author_line()):
            self.watch.found(Obstacle(line, reason))
        return func(*args, **(kwargs or {}))


class _Operations(TorchDispatchMode):
    def __init__(self, watch: StepWatch) -> None:
        super().__init__()
        self.watch = watch

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = func.overloadpacket.__name__, kwargs or {}
        reason = _OPERATIONS.get(name)
        if name == "index" and any(i is not None and i.dtype == torch.bool for i in args[1]):
            reason = SHAPES
        if name == "lift_fresh" and args[0].dim() > 0:
            reason = UPLOADS
        if reason:
            self.watch.found(Obstacle(_author_line(), reason))
        if func.namespace == "aten":
            self.watch.record(f"{name}{_describe([args, list(kwargs.values())])}")
        return func(*args, **kwargs)


class _ChangeFinder:
    """A line tracer that stops at the first line of a plugin after which its Python state differs."""

    def __init__(self, method: nn.Module, before: PythonState) -> None:
        self.method, self.before = method, before
        self.line: tuple[str, int] | None = None
        self.culprit: tuple[str, int] | None = None

    def on_event(self, frame: FrameType, event: str, argument: Any) -> Any:
        if self.culprit or not is_plugin_code(frame.f_code.co_filename):
            return None
        if self.line and PythonState(self.method).changed_since(self.before):
            self.culprit = self.line
        current = frame.f_back if event == "return" else frame
        self.line = _author_line(current)
        return self.on_event


def _describe(value: object) -> str:
    if isinstance(value, Tensor):
        return f"<{tuple(value.shape)}>"
    if isinstance(value, list | tuple):
        return f"[{','.join(map(_describe, value))}]"
    return repr(value)


def _author_line(frame: FrameType | None = None) -> tuple[str, int] | None:
    """The innermost line of plugin code that is running inside the watched step."""
    frame = frame or sys._getframe()
    while frame and frame.f_code is not StepWatch.run.__code__:
        if is_plugin_code(frame.f_code.co_filename):
            return frame.f_code.co_filename, frame.f_lineno
        frame = frame.f_back
    return None


def _name(place: Place) -> str:
    owner, name = place
    if owner == "<random>":
        return name
    return f"`{name}`" if owner.startswith("<") else f"`{'.'.join(filter(None, ['self', owner, name]))}`"
