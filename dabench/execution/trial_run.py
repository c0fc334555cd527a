"""One trial, from claiming it to its result on disk."""

import gc
import sys
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from typing import Any
from uuid import uuid4

import torch

from dabench.code_digest import code_digest
from dabench.errors import InputError, NotApplicable
from dabench.execution.evaluator import Evaluator
from dabench.execution.faults import is_disk_full, is_out_of_memory
from dabench.execution.orders import NO_WEIGHTS, Ending, Order
from dabench.execution.provenance import provenance
from dabench.records.claims import claim
from dabench.records.schema import FORMAT, Evaluation, Result, Start
from dabench.records.store import DamagedRecord
from dabench.registry import explain
from dabench.training.checkpoint import Unsavable, load_state, save_state
from dabench.training.evaluation import calibrated
from dabench.training.loop import Diverged, Trainer
from dabench.training.replay import CaptureFailed
from dabench.training.setup import set_up

CURVE_POINTS = 50


def run_trial(
    order: Order,
    tick: Callable[[int], None] = lambda step: None,
    should_stop: Callable[[], bool] = lambda: False,
    on_error: Callable[[BaseException], None] = traceback.print_exception,
) -> Ending:
    """`tick` is called often with the steps taken, as a sign of life."""
    folder = order.policy.folder(order.job)
    try:
        with claim(folder) as ours:
            if not ours:
                return "claimed"
            if order.policy.settled_result(order.job):
                return "recorded"
            folder.remove_result()
            folder.remove_scratch()
            return _Attempt(order, tick, should_stop).run(on_error)
    except Exception as error:
        if is_disk_full(error):
            return "disk-full"
        raise
    finally:
        if order.runtime.device == "cuda":
            gc.collect()  # a graph's memory is held by reference cycles
            with suppress(RuntimeError):  # after a CUDA error, which must not hide how the trial ended
                torch.cuda.empty_cache()


class _Stopped(BaseException):
    """Unwinds a trial that has saved what it can. No plugin's `except Exception` holds it up."""


class _Attempt:
    def __init__(self, order: Order, tick: Callable[[int], None], should_stop: Callable[[], bool]) -> None:
        self.job, self.runtime, self.policy = order.job, order.runtime, order.policy
        self.tick, self.should_stop = tick, should_stop
        self.folder = order.policy.folder(order.job)
        self.step = 0
        self.curves: list[dict[str, float]] = []
        self.evaluations: list[Evaluation] = []
        self.began = self.last_saved = time.monotonic()
        self.step_seconds = 0.0
        self.has_unsaved_steps = False

    def run(self, on_error: Callable[[BaseException], None]) -> Ending:
        try:
            outcome = self._train()
        except _Stopped:
            return "stopped"
        except NotApplicable as reason:
            outcome = {"status": "not-applicable", "reason": str(reason)}
        except Diverged as reason:
            outcome = {"status": "diverged", "reason": str(reason)}
        except (Exception, SystemExit) as error:
            if is_disk_full(error):
                return "disk-full"
            on_error(error)
            if is_out_of_memory(error):
                return "out-of-memory"
            if isinstance(error, CaptureFailed):
                return "capture-failed"
            outcome = {"status": "failed", "reason": str(error) if isinstance(error, InputError) else explain(error)}
        seconds = {"seconds": time.monotonic() - self.began, "step_seconds": self.step_seconds}
        result = Result.model_validate({"evaluations": self.evaluations, **seconds, **outcome})
        self.folder.write_result(result)
        if result.status != "failed" and not self.policy.keep_checkpoints:  # a rerun takes up a failed one
            self.folder.checkpoint.unlink(missing_ok=True)
        return "recorded"

    def _train(self) -> dict[str, Any]:
        """The result's fields."""
        trainer = self._start()
        recipe, evaluator = trainer.recipe, self.evaluator
        curve_every = max(recipe.steps // CURVE_POINTS, 1)
        since = time.monotonic()
        for self.step in trainer:
            self.has_unsaved_steps = True
            last = self.step == recipe.steps
            evaluates = last or self.step % recipe.eval_every == 0
            if evaluates or self.step % curve_every == 0:
                row = {f"train/{name}": value for name, value in trainer.losses().items()}
                self._add_curve({"step": self.step, **row, "lr": trainer.rate})
            self.step_seconds += time.monotonic() - since
            if evaluates:
                self.evaluations.append(evaluator.evaluate(self.step))
                self._add_curve(self.evaluations[-1].curve_row(self.job.spec.data.classes))
                trainer.replay.recheck()
            self.tick(self.step)
            stopping = not last and self.should_stop()
            due = stopping or time.monotonic() - self.last_saved >= self.policy.checkpoint_seconds
            if self.policy.keep_checkpoints if last else due:
                self._save(trainer)
            if stopping:
                raise _Stopped
            since = time.monotonic()
        warnings = evaluator.warnings + (self._keep_weights(trainer) if self.policy.keep_weights else [])
        obstacle, sizes = trainer.replay.watch.obstacle, self.folder.sizes()
        if self.runtime.device == "cuda" and not self.runtime.graph:
            warnings.append("it ran without a CUDA graph: see its log")
        if not self.policy.keep_checkpoints:
            sizes.pop(self.folder.checkpoint.name, None)
        return {
            "status": "done",
            "rejection": evaluator.rejection,
            "warnings": warnings + ([f"it ran without a CUDA graph: {obstacle}"] if obstacle else []),
            "graph": trainer.replay.graph is not None,
            "peak_memory": torch.cuda.max_memory_reserved() if self.runtime.device == "cuda" else 0,
            "sizes": sizes,
        }

    def _start(self) -> Trainer:
        trainer = self._new_trainer()
        if self.folder.checkpoint.exists():
            try:
                self._resume(trainer)
            except Exception as error:
                if is_out_of_memory(error):
                    raise
                print(f"Starting again, as {self.folder.checkpoint} does not load: {explain(error)}", file=sys.stderr)
                self.folder.checkpoint.unlink()
                trainer = self._new_trainer()
        if self.step == 0:
            self.folder.remove_arrays()
            self.folder.weights.unlink(missing_ok=True)
        self.folder.write_curves(self.curves, append=False)
        self._record_start(provenance(self.runtime, trainer.recipe))
        return trainer

    def _new_trainer(self) -> Trainer:
        job = self.job
        self._pulse()
        method_class = job.method.load()
        if not job.method.pickled and code_digest(method_class) != job.spec.method.code:
            raise InputError(f"the code of {job.method.name!r} changed after this run began: run the suite again")
        if self.runtime.device == "cuda":
            torch.cuda.reset_peak_memory_stats()
        method, feed = set_up(method_class, job.spec, job.task.data, job.weights, self.runtime, self._pulse)
        self.began = self.last_saved = time.monotonic()  # features and loaded weights serve many trials
        self.evaluator = Evaluator(job, method, feed, self.folder)
        return Trainer(method, feed, job.spec.seed, self.runtime)

    def _pulse(self) -> None:
        """Called during passes over a domain, where no checkpoint can be taken."""
        self.tick(self.step)
        if not self.has_unsaved_steps and self.should_stop():
            raise _Stopped

    def _record_start(self, facts: dict[str, Any]) -> None:
        start = None
        with suppress(DamagedRecord):
            start = self.folder.start() if self.step else None
        if start is None:
            start = Start(trial=self.job.trial, attempt=uuid4().hex, started=time.time(), provenance=facts)
        elif changes := {name: fact for name, fact in facts.items() if start.provenance.get(name) != fact}:
            start = start.model_copy(update={"resumed_with": [*start.resumed_with, {"step": self.step, **changes}]})
        self.folder.write_start(start)

    def _add_curve(self, row: dict[str, float]) -> None:
        self.curves.append(row)
        self.folder.write_curves([row])

    def _keep_weights(self, trainer: Trainer) -> list[str]:
        """Warnings, if it cannot be done."""
        try:
            with calibrated(trainer.method, trainer.feed.target, trainer.device):
                setting = {"source_counts": trainer.method.setting.source_counts}
                save_state(self.folder.weights, {"format": FORMAT, "method": trainer.learned_state(), **setting})
        except Unsavable as reason:
            return [f"{NO_WEIGHTS}: {reason}"]
        return []

    def _save(self, trainer: Trainer) -> None:
        trainer.losses()  # a diverged trial ends here, and is never resumed
        try:
            state = {
                "format": FORMAT,
                "trial": self.job.trial.id,
                "trainer": trainer.state(),
                "curves": self.curves,
                "evaluations": [evaluation.model_dump() for evaluation in self.evaluations],
                "evaluator": (self.evaluator.rejection, self.evaluator.warnings),
                "seconds": (time.monotonic() - self.began, self.step_seconds),
                "arrays": {name: size for name, size in self.folder.sizes().items() if name.endswith(".npz")},
            }
            save_state(self.folder.checkpoint, state)
            self.has_unsaved_steps = False
        except (Unsavable, OSError) as reason:  # a disk too full for a checkpoint may still hold the result
            print(f"No checkpoint at step {self.step}: {reason}", file=sys.stderr)
        self.last_saved = time.monotonic()

    def _resume(self, trainer: Trainer) -> None:
        state = load_state(self.folder.checkpoint)
        if (state["format"], state["trial"]) != (FORMAT, self.job.trial.id):
            raise InputError("it is of another trial or format")
        if not state["arrays"].items() <= self.folder.sizes().items():
            raise InputError("predictions from before it are missing or damaged")
        trainer.restore(state["trainer"])
        self.step, self.curves = trainer.step, state["curves"]
        self.evaluations = [Evaluation(**evaluation) for evaluation in state["evaluations"]]
        self.evaluator.rejection, self.evaluator.warnings = state["evaluator"]
        seconds, self.step_seconds = state["seconds"]
        self.began -= seconds
        print(f"Resumed at step {self.step}.", file=sys.stderr)
