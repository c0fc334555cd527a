"""What a worker is asked to do, and how that can end."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from dabench.jobs import Job
from dabench.records.schema import Result
from dabench.records.store import Store, TrialFolder
from dabench.training.runtime import Runtime

Ending = Literal["recorded", "claimed", "stopped", "out-of-memory", "capture-failed"]
"""`recorded`: its result is on disk. `claimed`: another process has it. `stopped`: saved to resume later."""


@dataclass(frozen=True)
class Policy:
    """The choices of a run that are no part of any trial's id."""

    results: Path
    keep_weights: bool = False
    deterministic: bool = False
    compile: bool | None = None
    """None: where the suite is long enough to repay it."""
    checkpoint_seconds: float = 300

    def folder(self, job: Job) -> TrialFolder:
        return Store(self.results).trial(job.trial.id)

    def is_settled(self, job: Job, result: Result | None) -> bool:
        """Whether running the trial again would add nothing."""
        if result is None or result.status == "failed":
            return False
        return result.status != "done" or not self.keep_weights or self.folder(job).weights.exists()


@dataclass(frozen=True)
class Order:
    job: Job
    runtime: Runtime
    policy: Policy
