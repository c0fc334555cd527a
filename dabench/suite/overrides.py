"""`--only` and `--set`."""

import tomllib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from dabench.api.options import declared_options
from dabench.api.recipe import Recipe
from dabench.errors import InputError, unknown_name
from dabench.suite.variants import Variant

FILTER_KEYS = ("dataset", "split", "task", "backbone", "method", "seed")
AXES = ("seeds", "backbones", "methods", "tasks")
Assignments = Mapping[str, Any] | Sequence[str]


def _pairs(assignments: Sequence[str]) -> list[tuple[str, str]]:
    pairs = []
    for text in [assignments] if isinstance(assignments, str) else assignments:
        key, equals, value = text.partition("=")
        if not equals:
            raise InputError(f"expected KEY=VALUE, got {text!r}")
        pairs.append((key.strip(), value.strip()))
    return pairs


class Filter:
    """Values of one key are alternatives; different keys must all match."""

    def __init__(self, only: Assignments) -> None:
        self.wanted: dict[str, list[str]] = {}
        self._met: dict[str, set[str]] = {key: set() for key in FILTER_KEYS}
        for key, values in only.items() if isinstance(only, Mapping) else _pairs(only):
            if key not in FILTER_KEYS:
                raise unknown_name("--only key", key, FILTER_KEYS)
            values = values if isinstance(values, list | tuple | set | range) else [values]
            self.wanted.setdefault(key, []).extend(str(value).replace("→", "->") for value in values)

    def accepts(self, key: str, *names: object) -> bool:
        """Whether something that goes by any of these names is selected."""
        spelt = {str(name) for name in names}
        self._met[key] |= spelt
        wanted = self.wanted.get(key)
        return wanted is None or any(spelt & {text, *_alternatives(text)} for text in wanted)

    def check_all_met(self) -> None:
        for key, wanted in self.wanted.items():
            for text in wanted:
                for name in _alternatives(text) if text not in self._met[key] else ():
                    if name not in self._met[key]:
                        hint = " (Quote a task, or the shell reads its '>'.)" * name.endswith("-")
                        raise InputError(f"--only: {unknown_name(key, name, self._met[key])}{hint}")


def _alternatives(text: str) -> list[str]:
    return [name.strip() for name in text.split(",")]


class Settings:
    """`KEY`, `train.KEY`, `options.KEY` or `METHOD.KEY` for recipes and options, and the suite's four axes."""

    def __init__(self, assignments: Assignments) -> None:
        if isinstance(assignments, Mapping):
            self.values = dict(assignments)
        else:
            self.values = {key: _toml_value(text) for key, text in _pairs(assignments)}
        axes = {axis: self.values.pop(axis) for axis in AXES if axis in self.values}
        self.axes = {axis: value if isinstance(value, list) else [value] for axis, value in axes.items()}
        self._unused = set(self.values)
        self._valid = {*AXES, *Recipe.model_fields}

    def apply(self, variant: Variant) -> Variant:
        options, name = declared_options(variant.cls), variant.source.name
        self._valid.update(options)
        keys = {key: key for key in (*Recipe.model_fields, *options)}
        keys |= {f"train.{key}": f"train.{key}" for key in Recipe.model_fields}
        keys |= {f"options.{key}": key for key in options}
        keys |= {f"{name}.{spelling}": key for spelling, key in keys.items()}  # last, so most specific wins
        self._unused -= keys.keys()
        return variant.with_settings({keys[given]: self.values[given] for given in keys if given in self.values})

    def check_all_used(self) -> None:
        if self._unused:
            key = min(self._unused)
            raise InputError(f"--set: {unknown_name('key', key, _with_prefix(key, self._valid))}")


def _with_prefix(key: str, valid: Iterable[str]) -> list[str]:
    prefix, dot, name = key.rpartition(".")
    return list(valid) if name in valid else [prefix + dot + other for other in valid]


def _toml_value(text: str) -> Any:
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        return text
