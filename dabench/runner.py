"""`dabench.run`: from a suite to its records."""

import os
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from dabench.errors import InputError
from dabench.execution.devices import Device, find_devices
from dabench.execution.orders import Policy
from dabench.execution.prepare import decode_images, foregone_results
from dabench.execution.progress import ProgressView, describe, say
from dabench.execution.runtimes import OrderMaker
from dabench.execution.scheduler import Scheduler
from dabench.execution.trial_run import run_trial
from dabench.files import DEFAULT_RESULTS
from dabench.jobs import Job, Workload
from dabench.records.mirror import Mirror
from dabench.records.schema import Plan, Result
from dabench.records.store import DamagedRecord, Store
from dabench.suite.expand import expand
from dabench.suite.overrides import Assignments
from dabench.suite.read import SuiteLike, read_suite
from dabench.trial import Status, Trial


@dataclass(frozen=True)
class RunSummary:
    """The trials that a run selected, and how each stands."""

    trials: list[Trial]
    results: dict[str, Result]
    """By trial id. A pending trial has none."""
    trained: list[str]
    """Ids of the trials that this run had to train."""

    def status(self, trial: Trial) -> Status:
        return self.results[trial.id].status if trial.id in self.results else "pending"

    @property
    def ok(self) -> bool:
        return all(result.status not in ("failed", "diverged") for result in self.results.values())

    def __str__(self) -> str:
        counts = Counter(map(self.status, self.trials))
        return f"{len(self.trials)} trials: " + ", ".join(f"{count} {status}" for status, count in counts.items())


def run(
    suite: SuiteLike,
    *,
    data: str | Path | None = None,
    results: str | Path = DEFAULT_RESULTS,
    devices: str | Sequence[int] | None = None,
    only: Assignments = (),
    set: Assignments = (),
    dry_run: bool = False,
    tracking: bool = True,
    keep_weights: bool = False,
    deterministic: bool = False,
    compile: bool | None = None,
    foreground: bool = False,
) -> RunSummary:
    """Train the trials of a suite that have no result yet. Wrong input raises `InputError` before any trains.

    `suite` is a path, the name of a shipped suite, or a dictionary of the same shape, in which a method or
    dataset may be given as a class. The other arguments are the options of `dabench run`.
    """
    data = data or os.environ.get("DABENCH_DATA")
    chosen = find_devices(devices)
    workload = expand(read_suite(suite), Path(data).expanduser().absolute() if data else None, only, set)
    for warning in workload.warnings:
        say(f"Warning: {warning}")
    policy = Policy(Path(results).expanduser().absolute(), keep_weights, deterministic, compile)
    jobs = {job.trial.id: job for job in workload.jobs}
    outcomes = {id: result for id, job in jobs.items() if (result := _settled_result(job, policy))}
    foregone = foregone_results([job for id, job in jobs.items() if id not in outcomes])
    outcomes |= foregone
    pending = [job for id, job in jobs.items() if id not in outcomes]
    trials = [job.trial for job in workload.jobs]
    if dry_run:
        return RunSummary(trials, outcomes, [])

    decode_images(pending, workload.indexes, say)
    store = Store(policy.results)
    _write_plan(store, workload)
    for id, result in foregone.items():
        store.trial(id).write_result(result)
    for id in {(jobs[id].trial.method, result.reason): id for id, result in foregone.items()}.values():
        say(describe(jobs[id], foregone[id]))
    say(f"{workload.suite}: {len(pending)} of {len(jobs)} trials to train.")
    if pending:
        outcomes |= _train(workload.suite, pending, chosen, policy, tracking, foreground)
    return RunSummary(trials, outcomes, [job.trial.id for job in pending])


def _settled_result(job: Job, policy: Policy) -> Result | None:
    result = policy.folder(job).result()
    return result if policy.is_settled(job, result) else None


def _write_plan(store: Store, workload: Workload) -> None:
    """Record the suite's trials. Those that this run leaves out keep what an earlier `--set` made of them."""
    try:
        store.folder.mkdir(parents=True, exist_ok=True)
        with FileLock(store.folder / "suites.lock"):
            try:
                earlier = store.plan(workload.suite)
            except DamagedRecord as damage:
                say(f"Warning: {damage}. It is written anew.")
                earlier = None
            before = {trial.cell: trial for trial in earlier.trials} if earlier else {}
            selected = {job.trial.cell for job in workload.jobs}
            trials = []
            for trial in workload.trials:
                old = None if trial.cell in selected else before.get(trial.cell)
                trials.append(old if old and trial.id in ("", old.replaces) else trial)
            store.write_plan(Plan(suite=workload.suite, trials=trials))
    except OSError as error:
        raise InputError(f"cannot write to the results folder {store.folder}: {error.strerror}") from None


@dataclass
class _Watchers:
    view: ProgressView
    mirror: Mirror | None
    results: dict[str, Result]

    def advanced(self, job: Job, step: int) -> None:
        self.view.advanced(job, step)
        if self.mirror:
            self.mirror.touch(job.trial)

    def finished(self, job: Job, result: Result) -> None:
        self.results[job.trial.id] = result
        self.view.finished(job, result)
        if self.mirror:
            self.mirror.touch(job.trial)


def _train(
    suite: str, jobs: list[Job], devices: list[Device], policy: Policy, tracking: bool, foreground: bool
) -> dict[str, Result]:
    with ExitStack() as stack:
        mirror = stack.enter_context(Mirror(Store(policy.results), suite)) if tracking else None
        view = ProgressView(jobs)
        watchers = _Watchers(view if foreground else stack.enter_context(view), mirror, {})
        if foreground:
            make_order = OrderMaker(jobs, policy)
            for job in jobs:
                run_trial(make_order(job, devices[0]), lambda step, job=job: watchers.advanced(job, step))  # type: ignore[misc]
                if result := policy.folder(job).result():
                    watchers.finished(job, result)
        else:
            Scheduler(jobs, devices, policy, watchers).run()
    if mirror:
        say(f"Warning: MLflow was not updated: {mirror.problem}" if mirror.problem else f"Curves: {mirror.ui_hint()}")
    return watchers.results
