"""The planned trials of some results folders, each with its result."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import compress
from pathlib import Path
from typing import Any

from dabench.errors import InputError, unknown_name
from dabench.files import DEFAULT_RESULTS
from dabench.records.schema import Result
from dabench.records.store import Store, TrialFolder
from dabench.trial import Status, Trial

Folders = str | Path | Sequence[str | Path]
Conditions = Mapping[str, Any] | Sequence[str]
FILTER_KEYS = ("suite", "dataset", "split", "backbone", "method", "task", "seed")


@dataclass(frozen=True)
class Entry:
    suite: str
    trial: Trial
    store: Store
    result: Result | None

    @property
    def status(self) -> Status:
        return self.result.status if self.result else "pending"

    @property
    def folder(self) -> TrialFolder:
        return self.store.trial(self.trial.id)


def read_entries(results: Folders = (), only: Conditions = ()) -> list[Entry]:
    """A trial that one suite plans in several folders is kept once, from the first that has finished it."""
    planned = [
        (plan.suite, trial, store) for store in find_stores(results) for plan in store.plans() for trial in plan.trials
    ]
    selected = [True] * len(planned)
    for key, wanted in _read_conditions(only).items():
        names = [_names(key, suite, trial) for suite, trial, _ in planned]
        accepted = _alternatives(key, wanted, set().union(*names))
        selected = [so_far and bool(spelt & accepted) for so_far, spelt in zip(selected, names, strict=True)]
    if not any(selected):
        raise InputError("--only: no trial matches all of the conditions" if only else "no trial is planned")
    entries: dict[object, Entry] = {}
    for suite, trial, store in compress(planned, selected):
        entry = Entry(suite, trial, store, store.trial(trial.id).result() if trial.id else None)
        identity = (suite, trial.cell, trial.id, trial.tuned_by)
        entries[identity] = furthest(entries.get(identity, entry), entry)
    identified = {(entry.suite, entry.trial.cell) for entry in entries.values() if entry.trial.id}
    return [entry for entry in entries.values() if entry.trial.id or (entry.suite, entry.trial.cell) not in identified]


def furthest(*copies: Entry) -> Entry:
    """Of several records of one trial, the first of those that got furthest."""
    return min(
        copies, key=lambda entry: ("done", "diverged", "not-applicable", "failed", "pending").index(entry.status)
    )


def plain_dataset(trial: Trial) -> str:
    """Without the note on how this copy differs from the published dataset."""
    return trial.dataset.partition(" (")[0]


def find_stores(results: Folders) -> list[Store]:
    """Each folder given, or the results folders directly inside it."""
    folders: dict[Path, Path] = {}
    for given in [results] if isinstance(results, str | os.PathLike) else results or [DEFAULT_RESULTS]:
        folder = Path(given).expanduser()
        if not folder.is_dir():
            raise InputError(f"the results folder {folder} {'is a file' if folder.exists() else 'does not exist'}")
        found = [folder] if _has_plans(folder) else sorted(filter(_has_plans, folder.glob("[!.]*")))
        if not found:
            raise InputError(f"{folder} holds no results: `dabench run SUITE --results {folder}` makes some")
        folders |= {path.resolve(): path for path in found}
    return [Store(folder) for folder in folders.values()]


def _has_plans(folder: Path) -> bool:
    return any(folder.glob("suites/[!.]*.json"))


def _read_conditions(only: Conditions) -> dict[str, list[str]]:
    pairs: Iterable[Sequence[Any]]
    if isinstance(only, Mapping):
        pairs = only.items()
    else:
        pairs = [text.split("=", 1) for text in ([only] if isinstance(only, str) else only)]
    conditions: dict[str, list[str]] = {}
    for key, *given in pairs:
        if not given:
            raise InputError(f"--only: expected KEY=VALUE, got {key!r}")
        if key.strip() not in FILTER_KEYS:
            raise unknown_name("--only key", key, FILTER_KEYS)
        values = given[0] if isinstance(given[0], list | tuple | set | range) else given
        conditions.setdefault(key.strip(), []).extend(str(value).strip() for value in values)
    return conditions


def _names(key: str, suite: str, trial: Trial) -> set[str]:
    names = {suite if key == "suite" else str(getattr(trial, key))}
    if key == "task":
        names.add(trial.task.replace("->", "→"))
    if key == "dataset":
        names.add(plain_dataset(trial))
    if trial.spec and key in ("method", "backbone"):
        names.add(getattr(trial.spec, key).name)
    return names


def _alternatives(key: str, wanted: list[str], present: set[str]) -> set[str]:
    """A value is a name as it stands, or else a list of names with commas between."""
    names = {name.strip() for text in wanted for name in ([text] if text in present else text.split(","))}
    if missing := names - present:
        raise InputError(f"--only: {unknown_name(key, min(missing), present)}")
    return names
