"""Ordering trials, and choosing for each how it uses its device."""

from collections import Counter
from collections.abc import Sequence

from dabench.execution.devices import Device
from dabench.execution.orders import Order, Policy
from dabench.files import digest
from dabench.jobs import Job
from dabench.training.runtime import Runtime

STEPS_THAT_REPAY_COMPILING = 12_000
"""Compiling a ResNet-50 takes about a minute, and saves about 5 ms a step."""


def shape(job: Job) -> str:
    """Equal for trials that can share compiled code, and that need the same memory."""
    spec = job.spec
    sizes = [spec.recipe[key] for key in ("batch_size", "image_size", "precision")]
    return digest([spec.backbone.label, spec.method.code, spec.method.options, sizes])


def in_running_order(jobs: Sequence[Job]) -> list[Job]:
    """Trials of one shape together, and within them those of one task; fine-tuned ones first."""
    first_seen: dict[str, int] = {}
    ranks = [first_seen.setdefault(shape(job), len(first_seen)) for job in jobs]
    order = sorted(range(len(jobs)), key=lambda i: (jobs[i].spec.backbone.frozen, ranks[i]))
    return [jobs[i] for i in order]


class OrderMaker:
    def __init__(self, jobs: Sequence[Job], policy: Policy, devices: int = 1) -> None:
        self.policy = policy
        self.steps_per_device: Counter[str] = Counter()
        for job in jobs:
            self.steps_per_device[shape(job)] += job.spec.recipe["steps"] // devices

    def __call__(self, job: Job, device: Device, graph: bool = True) -> Order:
        compiles = self.policy.compile
        if compiles is None:
            compiles = device.kind == "cuda" and self.steps_per_device[shape(job)] >= STEPS_THAT_REPAY_COMPILING
        # Compiled kernels are picked by timing them, so they do not repeat bit for bit.
        compiles = compiles and not job.spec.backbone.frozen and not self.policy.deterministic
        runtime = Runtime(device.kind, device.threads(job), graph, compiles, self.policy.deterministic)
        return Order(job, runtime, self.policy)
