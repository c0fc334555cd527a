"""The JSON files of a results folder."""

from typing import Any

from dabench.trial import Frozen, Status, Trial

FORMAT = 1


class Record(Frozen):
    format: int = FORMAT


class Plan(Record):
    """suites/<name>.json: every trial of a suite, run or not."""

    suite: str
    trials: list[Trial]


class Start(Record):
    """trials/<id>/spec.json: what was run, and on what."""

    trial: Trial
    attempt: str
    """Changes when the trial starts again from its first step."""
    started: float
    provenance: dict[str, Any]


class Evaluation(Frozen):
    step: int
    metrics: dict[str, float]
    """In percent. Empty where the target has no labels."""
    recalls: list[float | None]
    source_accuracy: float | None = None
    """On the source hold-out, if the recipe has one."""
    diagnostics: dict[str, float | list[float]] = {}


class Result(Record):
    """trials/<id>/result.json: how the trial ended."""

    status: Status
    reason: str = ""
    evaluations: list[Evaluation] = []
    rejection: str = "none"
    """How "unknown" was decided: `own`, `unknown-class` or `threshold`."""
    warnings: list[str] = []
    seconds: float = 0
    step_seconds: float = 0
    """The part of `seconds` that was spent in training steps."""
    peak_memory: int = 0
    """Bytes reserved on the GPU."""
    graph: bool = False
