"""Normalisation with each domain's own statistics."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn
from torch.nn.functional import batch_norm

BatchNorm = nn.BatchNorm1d | nn.BatchNorm2d


def batch_norms(network: nn.Module) -> dict[str, BatchNorm]:
    """A network's BatchNorm layers by name, in the order in which it defines them."""
    return {name: layer for name, layer in network.named_modules() if isinstance(layer, BatchNorm)}


class DomainNorm(nn.Module):
    """Takes a BatchNorm's place and normalises each equal chunk of a batch by itself (see `domain_chunks`).

    The scale and shift are shared. Only the last chunk's statistics are kept for evaluation.
    """

    running_mean: Tensor

    def __init__(self, norm: BatchNorm) -> None:
        super().__init__()
        self.chunks = 1
        self.momentum = norm.momentum or 0.1
        self.eps = norm.eps
        self.weight, self.bias = norm.weight, norm.bias
        # timm's BatchNormAct2d holds its block's dropout and activation.
        self.after = nn.Sequential(*norm.children())
        self.register_buffer("running_mean", running_statistics(norm)[0])


class DomainBatchNorm(DomainNorm):
    running_var: Tensor

    def __init__(self, norm: BatchNorm) -> None:
        super().__init__(norm)
        self.register_buffer("running_var", running_statistics(norm)[1])

    def forward(self, inputs: Tensor) -> Tensor:
        *others, last = inputs.chunk(self.chunks if self.training else 1)
        shared = (self.weight, self.bias, self.training, self.momentum, self.eps)
        outputs = [batch_norm(chunk, None, None, *shared) for chunk in others]
        outputs.append(batch_norm(last, self.running_mean, self.running_var, *shared))
        return self.after(torch.cat(outputs) if others else outputs[0])


def running_statistics(norm: BatchNorm) -> tuple[Tensor, Tensor]:
    if norm.running_mean is None or norm.running_var is None:
        return torch.zeros(norm.num_features), torch.ones(norm.num_features)
    return norm.running_mean.clone(), norm.running_var.clone()


@contextmanager
def domain_chunks(network: nn.Module, chunks: int) -> Iterator[None]:
    """Inside, the network's per-domain layers take a batch as `chunks` equal parts, the target's last."""
    layers = [layer for layer in network.modules() if isinstance(layer, DomainNorm)]
    for layer in layers:
        layer.chunks = chunks
    try:
        yield
    finally:
        for layer in layers:
            layer.chunks = 1


@torch.no_grad()
def reestimate_statistics(network: nn.Module, batches: Iterable[Tensor]) -> None:
    """Replace every normalisation layer's running statistics by their mean over `batches`."""
    layers = [layer for layer in network.modules() if isinstance(layer, BatchNorm | DomainNorm)]
    before = [(layer.momentum, layer.training) for layer in layers]
    for seen, batch in enumerate(batch for batch in batches if len(batch) > 1):
        for layer in layers:
            layer.momentum, layer.training = 1 / (seen + 1), True
        network(batch)
    for layer, (momentum, training) in zip(layers, before, strict=True):
        layer.momentum, layer.training = momentum, training
