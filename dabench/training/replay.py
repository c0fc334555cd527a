"""Running the step as a CUDA graph where that is safe, and eagerly where it is not."""

import gc
from collections.abc import Callable

import torch
from torch import Tensor, nn

from dabench.training.capturability import StepWatch

WARM_UP_STEPS = 3
Terms = dict[str, Tensor]


class CaptureFailed(Exception):
    """CUDA refused a step that looked safe. The process's CUDA state can no longer be trusted."""


class Replay:
    """Every call is one real training step: watched at first, then compiled and warmed up, then replayed."""

    def __init__(
        self, step: Callable[[], Terms], method: nn.Module, compile_parts: Callable[[], None], capture: bool
    ) -> None:
        self.step, self.method, self.compile_parts, self.capture = step, method, compile_parts, capture
        self._start_over()

    def _start_over(self) -> None:
        self.watch = StepWatch(self.method)
        self.warm_steps = 0
        self.graph: torch.cuda.CUDAGraph | None = None
        self.terms: Terms = {}

    def __call__(self) -> Terms:
        if self.capture and not self.watch.finished:
            with torch.compiler.set_stance("force_eager"):
                return self.watch.run(self.step)
        if self.warm_steps == 0:
            self.compile_parts()
        if not self.capture or self.watch.obstacle or self.warm_steps < WARM_UP_STEPS:
            self.warm_steps += 1
            return self.step()
        if self.graph is None:
            self.graph = self._record()
        self.graph.replay()
        return self.terms

    def _record(self) -> torch.cuda.CUDAGraph:
        gc.collect()  # an earlier trial's graph must not be freed in the middle of this capture
        graph = torch.cuda.CUDAGraph()
        try:
            # Thread-local, because the prefetching threads go on using CUDA meanwhile.
            with torch.cuda.graph(graph, stream=torch.cuda.current_stream(), capture_error_mode="thread_local"):
                self.terms = self.step()
        except torch.OutOfMemoryError:
            raise
        except RuntimeError as error:
            raise CaptureFailed(str(error)) from error
        return graph

    def recheck(self) -> None:
        """Call after the method ran outside a step: the graph is stale if its Python state changed."""
        if self.watch.is_stale():
            self._start_over()
