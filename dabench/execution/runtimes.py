"""Ordering trials, and choosing for each how it uses its device."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from dabench.api.recipe import Recipe
from dabench.execution.devices import Device
from dabench.execution.orders import Order, Policy
from dabench.files import digest
from dabench.jobs import Job
from dabench.training.features import features_path
from dabench.training.runtime import Runtime
from dabench.trial import TrialSpec

STEPS_THAT_REPAY_COMPILING = 12_000
"""Compiling a ResNet-50 takes about a minute, and saves about 5 ms a step."""


def shape(job: Job) -> str:
    return spec_shape(job.spec)


def spec_shape(spec: TrialSpec) -> str:
    """Equal for trials that can share compiled code, and that need the same memory."""
    sizes = [spec.recipe[key] for key in ("batch_size", "image_size", "precision")]
    return digest([spec.backbone.label, spec.method.code, spec.method.options, sizes])


def relative_work(job: Job) -> float:
    """A rough measure of a trial's cost, for weighing it against the others."""
    recipe = job.spec.recipe
    return recipe["steps"] * recipe["batch_size"] * (200 if job.spec.backbone.frozen else recipe["image_size"] ** 2)


def in_running_order(jobs: Sequence[Job]) -> list[Job]:
    """Trials of one shape together, and within them those of one task. Long ones first: short ones fill the end."""
    by_shape: dict[str, list[Job]] = {}
    for job in jobs:
        by_shape.setdefault(shape(job), []).append(job)
    groups = [sorted(group, key=relative_work, reverse=True) for group in by_shape.values()]
    groups.sort(key=lambda group: (group[0].spec.backbone.frozen, -relative_work(group[0])))
    return [job for group in groups for job in group]


def missing_features(job: Job, runtime: Runtime) -> dict[Path, str]:
    """The feature files that the trial needs and the cache lacks, with the keys of their images."""
    if not job.spec.backbone.frozen:
        return {}
    recipe = Recipe(**job.spec.recipe)
    paths = {features_path(key, job.spec.backbone, recipe, runtime): key for key in job.task.data.keys}
    return {path: key for path, key in paths.items() if not path.exists()}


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
