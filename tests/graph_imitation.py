"""CUDA graphs imitated on the CPU: operators are recorded with their very tensors and constants, then repeated.

As on a GPU, no Python runs in a replay, so whatever a graph would freeze is frozen here too.
"""

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from dabench.training.runtime import Runtime


class Graph(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = []
        self.replays = 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        outputs = func(*args, **(kwargs or {}))
        if func.namespace == "aten":
            self.calls.append((func, args, kwargs or {}, outputs))
        return outputs

    @torch.no_grad()
    def replay(self):
        self.replays += 1
        if self.replays == 1:  # recording ran the step already, which on a GPU it does not
            return
        for func, args, kwargs, outputs in self.calls:
            reshapes = func.is_view or torch.Tag.inplace_view in func.tags
            if not reshapes and func is not torch.ops.aten._unsafe_view.default:
                for kept, fresh in zip(tree_leaves(outputs), tree_leaves(func(*args, **kwargs)), strict=True):
                    if isinstance(kept, torch.Tensor) and kept is not fresh:
                        kept.copy_(fresh.reshape(kept.shape))


def imitate_cuda_graphs(monkeypatch):
    monkeypatch.setattr(Runtime, "captures", property(lambda runtime: runtime.graph))
    monkeypatch.setattr(torch.cuda, "CUDAGraph", Graph)
    monkeypatch.setattr(torch.cuda, "graph", lambda graph, **options: graph)
    monkeypatch.setattr(torch.cuda, "current_stream", lambda: None)
