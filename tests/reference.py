"""Tools for comparing our maths with plain float64 versions."""

import torch


def random(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed), dtype=torch.float64)


def assert_same_with_gradients(ours, plain, *inputs, parameters=(), tolerance=1e-6):
    results = []
    for function in (ours, plain):
        leaves = [tensor.clone().requires_grad_() for tensor in inputs]
        torch.manual_seed(0)  # the same dropout for both
        value = function(*leaves)
        probe = (value * random(*value.shape, seed=9)).sum()
        gradients = torch.autograd.grad(probe, [*leaves, *parameters], materialize_grads=True)
        results.append([value, *gradients])
    assert any(gradient.abs().sum() > 0 for gradient in results[1][1:])
    torch.testing.assert_close(*results, atol=tolerance, rtol=tolerance)


def kernel_value(points, kernels=5):
    """The multi-kernel of a batch, as a function of two rows."""
    bandwidth = torch.pdist(points.detach()).square().mean()

    def k(x, y):
        return (
            sum((-(2.0 ** (u - kernels // 2)) * (x - y).square().sum() / bandwidth).exp() for u in range(kernels))
            / kernels
        )

    return k
