"""The optimiser and its schedule."""

import math

import torch

from dabench.api.method import Method
from dabench.api.recipe import Recipe
from dabench.training.runtime import backbones_in


def make_optimiser(method: Method, recipe: Recipe, device: torch.device) -> torch.optim.Optimizer:
    """A fused optimiser whose rates are device tensors, so that a replayed graph follows the schedule."""
    pretrained = {id(p) for backbone in backbones_in(method) if backbone.pretrained for p in backbone.parameters()}
    trained = [parameter for parameter in method.parameters() if parameter.requires_grad]
    groups = [
        {"params": parameters, "factor": factor, "lr": torch.tensor(recipe.lr * factor, device=device)}
        for factor, parameters in (
            (1.0, [parameter for parameter in trained if id(parameter) not in pretrained]),
            (recipe.backbone_lr, [parameter for parameter in trained if id(parameter) in pretrained]),
        )
        if parameters
    ]
    if recipe.optimizer == "adam":
        capturable = device.type == "cuda"
        return torch.optim.Adam(groups, weight_decay=recipe.weight_decay, fused=True, capturable=capturable)
    optimiser = torch.optim.SGD(groups, momentum=0.9, nesterov=True, weight_decay=recipe.weight_decay, fused=True)
    for parameter in trained:  # fused SGD fails on a parameter whose first gradient comes late
        optimiser.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)
    return optimiser


def learning_rate(recipe: Recipe, step: int, progress: float) -> float:
    if recipe.schedule == "inverse":
        return recipe.lr * (1 + recipe.lr_decay * step) ** -0.75
    if recipe.schedule == "cosine":
        return recipe.lr * (1 + math.cos(math.pi * progress)) / 2
    return recipe.lr


def set_learning_rate(optimiser: torch.optim.Optimizer, rate: float) -> None:
    for group in optimiser.param_groups:
        group["lr"].fill_(rate * group["factor"])
