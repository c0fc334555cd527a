"""Which devices a run uses, and how many trials each takes at once."""

import os
from collections.abc import Sequence
from dataclasses import dataclass

import torch

from dabench.errors import InputError
from dabench.jobs import Job
from dabench.training.runtime import CORES

LIGHT_IMAGE_SIZE = 32
MOST_TRIALS_PER_GPU = 3
CONTEXT_BYTES = 2**30
MEMORY_MARGIN = 1.25


def is_light(job: Job) -> bool:
    return job.spec.backbone.frozen or job.spec.recipe["image_size"] <= LIGHT_IMAGE_SIZE


@dataclass(frozen=True)
class Device:
    gpu: str | None
    """What CUDA_VISIBLE_DEVICES is set to in its workers; None for the CPU."""
    cores: int
    memory: int = 0
    number: int = 0
    """Among the GPUs that this process sees."""

    @property
    def kind(self) -> str:
        return "cpu" if self.gpu is None else "cuda"

    def threads(self, job: Job) -> int:
        """Small networks scale badly over cores, so each gets one. The rest of the suite has no say in this."""
        return 1 if is_light(job) or self.gpu is not None else self.cores

    def share(self, job: Job, peak_memory: int | None) -> float:
        """How much of the device a trial takes. A GPU is shared only by trials of measured size."""
        if self.gpu is None:
            return self.threads(job) / self.cores
        if not peak_memory or not self.memory:
            return 1
        needed = (MEMORY_MARGIN * peak_memory + CONTEXT_BYTES) / self.memory
        return min(max(needed, 1 / min(MOST_TRIALS_PER_GPU, self.cores)), 1)


def find_devices(wanted: str | Sequence[int] | None = None) -> list[Device]:
    """All visible GPUs, else the CPU. Numbers count among the visible GPUs, as torch's do."""
    cores = min(CORES, int(os.environ.get("SLURM_CPUS_PER_TASK") or CORES))
    wanted = wanted.strip().lower() if isinstance(wanted, str) else wanted
    count = 0 if wanted == "cpu" else torch.cuda.device_count()
    if wanted == "cpu" or (wanted is None and count == 0):
        return [Device(None, cores)]
    listed = os.environ.get("CUDA_VISIBLE_DEVICES")
    visible = [name.strip() for name in listed.split(",")][:count] if listed else list(map(str, range(count)))
    numbers = wanted.split(",") if isinstance(wanted, str) else range(count) if wanted is None else wanted
    chosen = dict.fromkeys(str(number).strip().removeprefix("cuda:") for number in numbers)
    for number in chosen or [""]:
        if not number.isdecimal() or int(number) >= count:
            raise InputError(f"--devices takes 'cpu' or GPU numbers; {number!r} is none of the {count} visible GPUs")
    share = max(cores // len(chosen), 1)
    return [Device(visible[n], share, torch.cuda.get_device_properties(n).total_memory, n) for n in map(int, chosen)]
