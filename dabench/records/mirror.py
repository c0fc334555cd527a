"""Mirroring a results folder into MLflow."""

import logging
import os
import re
import shlex
import threading
from collections.abc import Iterable
from typing import Any, Self

from filelock import FileLock

from dabench.files import replacing
from dabench.records.schema import Start
from dabench.records.store import Store
from dabench.trial import Trial

POLL_SECONDS = 2.0


class Mirror:
    """A thread that copies the records of running trials into MLflow as they grow."""

    def __init__(self, store: Store, suite: str) -> None:
        self.store, self.suite = store, suite
        self.database = store.folder.absolute() / "mlflow.db"
        self.uri = os.environ.get("MLFLOW_TRACKING_URI") or f"sqlite:///{self.database}"
        self.problem = ""
        self._touched: dict[str, Trial] = {}
        self._runs: dict[str, tuple[str, int]] = {}
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._follow, daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._closing.set()
        self._thread.join()

    def touch(self, trial: Trial) -> None:
        self._touched[trial.id] = trial

    def ui_hint(self) -> str:
        return f"mlflow ui --backend-store-uri {shlex.quote(self.uri)}"

    def _follow(self) -> None:
        try:
            self._connect()
            while True:
                closing = self._closing.wait(POLL_SECONDS)
                for trial_id in list(self._touched):
                    self._copy(self._touched.pop(trial_id))
                if closing:
                    return
        except Exception as error:
            self.problem = str(error)

    def _connect(self) -> None:
        os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
        from mlflow import MlflowClient

        logging.getLogger("mlflow").setLevel(logging.ERROR)
        artifacts = None
        if not os.environ.get("MLFLOW_TRACKING_URI"):
            artifacts = (self.database.parent / "mlflow-artifacts").as_uri()
            with FileLock(self.database.with_suffix(".lock")):
                if not self.database.exists():
                    with replacing(self.database) as scratch:
                        MlflowClient(f"sqlite:///{scratch}").search_experiments()
        self.client = MlflowClient(self.uri)
        experiment = self.client.get_experiment_by_name(self.suite)
        self.experiment = (
            experiment.experiment_id if experiment else self.client.create_experiment(self.suite, artifacts)
        )

    def _copy(self, trial: Trial) -> None:
        from mlflow.entities import Metric

        folder = self.store.trial(trial.id)
        start, result = folder.start(), folder.result()
        if start is None:
            return
        run, copied = self._runs.get(start.attempt) or (self._create_run(trial, start), 0)
        rows = folder.curves()
        metrics = [
            Metric(_legal(name), value, int(start.started * 1000), int(row["step"]))
            for row in rows[copied:]
            for name, value in row.items()
            if name != "step"
        ]
        self.client.log_batch(run, metrics)
        self._runs[start.attempt] = run, len(rows)
        if result:
            self.client.set_terminated(run, "FINISHED" if result.status == "done" else "FAILED")

    def _create_run(self, trial: Trial, start: Start) -> str:
        from mlflow.entities import Param

        assert trial.spec
        tags = {"trial": trial.id, "attempt": start.attempt} | {k: str(v) for k, v in start.provenance.items()}
        name = f"{trial.method} {trial.task} seed {trial.seed}"
        run = self.client.create_run(self.experiment, int(start.started * 1000), tags, name).info.run_id
        params = trial.model_dump(include={"dataset", "split", "backbone", "method", "task", "seed"})
        params |= dict(_prefixed("train", trial.spec.recipe)) | dict(_prefixed("options", trial.spec.method.options))
        self.client.log_batch(run, params=[Param(key, str(value)) for key, value in params.items()])
        return run


def _prefixed(prefix: str, values: dict[str, Any]) -> Iterable[tuple[str, Any]]:
    return ((f"{prefix}.{key}", value) for key, value in values.items())


def _legal(name: str) -> str:
    return re.sub(r"[^\w\-/ ]", "_", name)
