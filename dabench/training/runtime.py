"""How a trial uses its device."""

import os
import random
from dataclasses import dataclass

import numpy as np
import torch
from torch import nn

from dabench.api.recipe import Recipe
from dabench.nn import Backbone

CORES = torch.get_num_threads()
"""Read before any trial changes it."""


@dataclass(frozen=True)
class Runtime:
    device: str = "cpu"
    threads: int = 1
    graph: bool = True
    compile: bool = False
    deterministic: bool = False

    @property
    def captures(self) -> bool:
        return self.graph and self.device == "cuda"

    def apply(self) -> None:
        """Set torch's process-wide switches, whatever an earlier trial left them at."""
        torch.set_num_threads(self.threads)
        torch.set_flush_denormal(True)  # saturated softmaxes and decayed weights slow a CPU down several times
        torch.set_default_dtype(torch.float32)
        torch.set_grad_enabled(True)
        if self.device == "cpu":
            return
        os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
        torch.use_deterministic_algorithms(self.deterministic)
        torch.backends.cudnn.benchmark = not self.deterministic
        torch.set_float32_matmul_precision("high")
        if torch.cuda.current_stream() == torch.cuda.default_stream():
            torch.cuda.set_stream(torch.cuda.Stream())  # the default stream cannot be captured

    def uses_bfloat16(self, recipe: Recipe) -> bool:
        if recipe.precision == "float32":
            return False
        if self.device == "cpu":
            features = torch.cpu.get_capabilities()
            return bool(features.get("avx512_bf16") or features.get("amx_bf16"))
        return torch.cuda.is_bf16_supported(including_emulation=False)

    def place(self, module: nn.Module, recipe: Recipe) -> None:
        """Move a module to the device, with each backbone in it set up for speed."""
        module.to(self.device)
        for backbone in backbones_in(module):
            backbone.autocast = self.uses_bfloat16(recipe)
            for layer in backbone.modules():
                if isinstance(layer, nn.Conv2d):
                    layer.to(memory_format=torch.channels_last)


def backbones_in(module: nn.Module) -> list[Backbone]:
    return [part for part in module.modules() if isinstance(part, Backbone) and not part.frozen]


def seed_everything(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed)
    torch.manual_seed(seed)


def random_state(device: torch.device) -> dict[str, object]:
    state = {"python": random.getstate(), "numpy": np.random.get_state(), "cpu": torch.get_rng_state()}
    return state | ({"cuda": torch.cuda.get_rng_state(device)} if device.type == "cuda" else {})


def restore_random_state(state: dict, device: torch.device) -> None:
    random.setstate(state["python"])
    np.random.set_state(state["numpy"])
    torch.set_rng_state(state["cpu"])
    if device.type == "cuda" and "cuda" in state:
        torch.cuda.set_rng_state(state["cuda"], device)
