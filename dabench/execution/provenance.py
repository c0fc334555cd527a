"""What a trial ran on."""

import platform
from functools import cache
from importlib.metadata import version
from typing import Any

import torch

from dabench.api.recipe import Recipe
from dabench.training.runtime import Runtime

PACKAGES = ("dabench", "torch", "torchvision", "timm", "numpy", "pillow")


def provenance(runtime: Runtime, recipe: Recipe) -> dict[str, Any]:
    on_gpu = runtime.device == "cuda"
    return {
        **_versions(),
        "platform": f"{platform.system()} {platform.machine()}",
        "device": torch.cuda.get_device_name() if on_gpu else torch.cpu.get_capabilities().get("cpu_name", "CPU"),
        "cuda": torch.version.cuda if on_gpu else None,
        "threads": runtime.threads,
        "precision": "bfloat16" if runtime.uses_bfloat16(recipe) else "float32",
        "compiled": runtime.compile,
        "deterministic": runtime.deterministic or not on_gpu,
    }


@cache
def _versions() -> dict[str, str]:
    return {"python": platform.python_version(), **{package: version(package) for package in PACKAGES}}
