"""One trial, from claiming it to its result on disk."""

import gc
import sys
import time
import traceback
from collections.abc import Callable
from typing import Any
from uuid import uuid4

import torch
from filelock import FileLock, Timeout

from dabench.code_digest import code_digest
from dabench.errors import InputError, NotApplicable
from dabench.execution.evaluator import Evaluator
from dabench.execution.orders import Ending, Order
from dabench.execution.provenance import provenance
from dabench.records.schema import FORMAT, Evaluation, Result, Start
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
    on_error: Callable[[Exception], None] = traceback.print_exception,
) -> Ending:
    """`tick` is called often with the steps taken, as a sign of life."""
    folder = order.policy.folder(order.job)
    folder.path.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder.lock, blocking=False)
    try:
        lock.acquire()
    except Timeout:
        return "claimed"
    try:
        if order.policy.is_settled(order.job, folder.result()):
            return "recorded"
        folder.remove_result()
        return _Attempt(order, tick, should_stop).run(on_error)
    finally:
        lock.release()
        if order.runtime.device == "cuda":
            gc.collect()  # a graph's memory is held by reference cycles
            torch.cuda.empty_cache()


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

    def run(self, on_error: Callable[[Exception], None]) -> Ending:
        try:
            outcome = self._train()
        except NotApplicable as reason:
            outcome = {"status": "not-applicable", "reason": str(reason)}
        except Diverged as reason:
            outcome = {"status": "diverged", "reason": str(reason)}
        except (torch.OutOfMemoryError, CaptureFailed) as error:
            on_error(error)
            return "capture-failed" if isinstance(error, CaptureFailed) else "out-of-memory"
        except Exception as error:
            on_error(error)
            outcome = {"status": "failed", "reason": str(error) if isinstance(error, InputError) else explain(error)}
        if outcome is None:
            return "stopped"
        seconds = {"seconds": time.monotonic() - self.began, "step_seconds": self.step_seconds}
        self.folder.write_result(Result.model_validate({"evaluations": self.evaluations, **seconds, **outcome}))
        if outcome["status"] != "failed":
            self.folder.checkpoint.unlink(missing_ok=True)
        return "recorded"

    def _train(self) -> dict[str, Any] | None:
        """The result's fields, or None if asked to stop first."""
        trainer = self._start()
        recipe = trainer.recipe
        evaluator = Evaluator(self.job, trainer.method, trainer.feed, self.folder)
        curve_every = max(recipe.steps // CURVE_POINTS, 1)
        since = time.monotonic()
        for self.step in trainer:
            evaluates = self.step % recipe.eval_every == 0 or self.step == recipe.steps
            if evaluates or self.step % curve_every == 0:
                row = {f"train/{name}": value for name, value in trainer.losses().items()}
                self._add_curve(row | {"lr": trainer.rate})
            self.step_seconds += time.monotonic() - since
            if evaluates:
                self.evaluations.append(evaluator.evaluate(self.step))
                self._add_curve(_curve_row(self.evaluations[-1], self.job.spec.data.classes))
                trainer.replay.recheck()
            self.tick(self.step)
            stopping = self.should_stop()
            due = time.monotonic() - self.last_saved >= self.policy.checkpoint_seconds
            if (stopping or due) and self.step < recipe.steps:
                self._save(trainer)
                if stopping:
                    return None
            since = time.monotonic()
        if self.policy.keep_weights:
            with calibrated(trainer.method, trainer.feed.target, trainer.device):
                setting = {"source_counts": trainer.method.setting.source_counts}
                save_state(self.folder.weights, {"format": FORMAT, "method": trainer.learned_state(), **setting})
        obstacle = trainer.replay.watch.obstacle
        return {
            "status": "done",
            "rejection": evaluator.rejection,
            "warnings": evaluator.warnings + ([f"it ran without a CUDA graph: {obstacle}"] if obstacle else []),
            "graph": trainer.replay.graph is not None,
            "peak_memory": torch.cuda.max_memory_reserved() if self.runtime.device == "cuda" else 0,
        }

    def _start(self) -> Trainer:
        job = self.job
        method_class = job.method.load()
        if not job.method.pickled and code_digest(method_class) != job.spec.method.code:
            raise InputError(f"the code of {job.method.name!r} changed after this run began: run the suite again")
        if self.runtime.device == "cuda":
            torch.cuda.reset_peak_memory_stats()
        method, feed = set_up(
            method_class, job.spec, job.task.data, job.weights, self.runtime, lambda: self.tick(self.step)
        )
        self.began = time.monotonic()  # features and loaded weights serve many trials
        trainer = Trainer(method, feed, job.spec.seed, self.runtime)
        if self.folder.checkpoint.exists():
            self._resume(trainer)
        else:
            self.folder.remove_arrays()
        self.folder.write_curves(self.curves, append=False)
        if self.step == 0:
            facts = provenance(self.runtime, feed.recipe)
            start = Start(trial=job.trial, attempt=uuid4().hex, started=time.time(), provenance=facts)
            self.folder.write_start(start)
        return trainer

    def _add_curve(self, values: dict[str, float]) -> None:
        self.curves.append({"step": self.step, **values})
        self.folder.write_curves(self.curves[-1:])

    def _save(self, trainer: Trainer) -> None:
        trainer.losses()  # a diverged trial ends here, and is never resumed
        try:
            state = {
                "format": FORMAT,
                "trainer": trainer.state(),
                "curves": self.curves,
                "evaluations": [evaluation.model_dump() for evaluation in self.evaluations],
                "seconds": (time.monotonic() - self.began, self.step_seconds),
            }
            save_state(self.folder.checkpoint, state)
        except Unsavable as reason:
            print(f"No checkpoint, so an interrupted trial will start again: {reason}", file=sys.stderr)
        self.last_saved = time.monotonic()

    def _resume(self, trainer: Trainer) -> None:
        state = load_state(self.folder.checkpoint)
        trainer.restore(state["trainer"])
        self.step, self.curves = trainer.step, state["curves"]
        self.evaluations = [Evaluation(**evaluation) for evaluation in state["evaluations"]]
        seconds, self.step_seconds = state["seconds"]
        self.began -= seconds


def _curve_row(evaluation: Evaluation, classes: tuple[str, ...]) -> dict[str, float]:
    row = dict(evaluation.metrics)
    if evaluation.source_accuracy is not None:
        row["source_accuracy"] = evaluation.source_accuracy
    for name, value in evaluation.diagnostics.items():
        if isinstance(value, list):
            row |= {f"{name}/{label}": entry for label, entry in zip((*classes, "unknown"), value, strict=False)}
        else:
            row[name] = value
    return row
