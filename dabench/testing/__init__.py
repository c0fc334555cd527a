"""The plugin contract as checks of behaviour. `dabench check` prints them, and a plugin's tests call them."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from dabench.testing.dataset_checks import DATASET_CHECKS, dataset_outcomes
from dabench.testing.method_checks import METHOD_CHECKS, method_outcomes
from dabench.testing.outcomes import CheckFailed, Outcome, require_passed

__all__ = ["DATASET_CHECKS", "METHOD_CHECKS", "CheckFailed", "Outcome", "check_dataset", "check_method"]


def check_method(
    method: str | type,
    *,
    options: Mapping[str, Any] | None = None,
    plugins: Iterable[str | Path] = (),
    backbone: str | None = None,
    only: str | Iterable[str] = (),
) -> list[Outcome]:
    """Run `METHOD_CHECKS`, or those in `only`, on a toy task. Raises `CheckFailed` with what to change."""
    __tracebackhide__ = True
    return require_passed(method_outcomes(method, options or {}, list(map(Path, plugins)), backbone, only))


def check_dataset(
    dataset: str | type,
    *,
    options: Mapping[str, Any] | None = None,
    plugins: Iterable[str | Path] = (),
    data: str | Path | None = None,
    only: str | Iterable[str] = (),
) -> list[Outcome]:
    """Run `DATASET_CHECKS`, or those in `only`. Raises `CheckFailed` with what to change."""
    __tracebackhide__ = True
    return require_passed(dataset_outcomes(dataset, options or {}, list(map(Path, plugins)), data, only))
