"""A suite's product of benchmarks, tasks, methods, backbones and seeds, as checked and identified trials."""

from dataclasses import dataclass
from functools import cache
from itertools import product
from pathlib import Path
from typing import Any

from dabench.api.recipe import Recipe
from dabench.data.tasks import Task
from dabench.errors import InputError, located
from dabench.files import file_digest
from dabench.jobs import Job, Workload
from dabench.registry import Registry
from dabench.suite.benchmarks import Benchmark, LoadedDomains
from dabench.suite.overrides import Assignments, Filter, Settings
from dabench.suite.read import SuiteSource
from dabench.suite.schema import BackboneEntry, BenchmarkEntry, MethodEntry, SuiteFile
from dabench.suite.variants import VariantReader, count_variants, read_entries
from dabench.training.backbones import DIGITS_CNN, resolve_name
from dabench.trial import BackboneSpec, Trial, TrialSpec
from dabench.validation import validate

MOST_TRIALS = 100_000


@dataclass(frozen=True)
class _Block:
    """A benchmark with the axes that apply to it."""

    where: str
    benchmark: Benchmark
    methods: list[MethodEntry]
    backbones: list[Any]
    seeds: list[int]
    train: dict[str, Any]

    @property
    def size(self) -> int:
        return len(self.benchmark.tasks) * count_variants(self.methods) * len(self.backbones) * len(self.seeds)


def expand(source: SuiteSource, data: Path | None, only: Assignments = (), set: Assignments = ()) -> Workload:
    expansion = _Expansion(source, data, Filter(only), Settings(set))
    with located(source.where):
        blocks = expansion.read_blocks()
        if (count := sum(block.size for block in blocks)) > MOST_TRIALS:
            raise InputError(f"it expands to {count:,} trials, and the limit is {MOST_TRIALS:,}")
        for block in blocks:
            with located(block.where):
                expansion.add(block)
    expansion.filter.check_all_met()
    if not expansion.workload.jobs:
        raise InputError("--only: no trial matches all of the conditions")
    expansion.settings.check_all_used()
    return expansion.workload


class _Expansion:
    def __init__(self, source: SuiteSource, data: Path | None, filter: Filter, settings: Settings) -> None:
        self.source, self.data, self.filter, self.settings = source, data, filter, settings
        self.workload = Workload(source.name)
        self.cells: dict[tuple[object, ...], str] = {}
        self.resolve_backbone = cache(self._resolve_backbone)

    def read_blocks(self) -> list[_Block]:
        suite = validate(SuiteFile, self.source.content)
        with located("[train]"):
            validate(Recipe, suite.train)
        registry = Registry(self.source.folder / path.expanduser() for path in suite.plugins)
        self.workload.warnings += registry.problems
        self.variants = VariantReader(registry)
        loaded: LoadedDomains = {}
        blocks = []
        for number, table in enumerate(suite.benchmarks, 1):
            with located(where := f"benchmark {number}"):
                entry = validate(BenchmarkEntry, table | self.settings.axes if isinstance(table, dict) else table)
                benchmark = Benchmark(entry, self.source.folder, self.data, registry, loaded)
                if not (methods := entry.methods or suite.methods):
                    raise InputError("'methods' is required, here or at the top of the suite, above any [table]")
                train = {**benchmark.dataset.train, **suite.train, **entry.train}
                backbones, seeds = entry.backbones or suite.backbones, entry.seeds or suite.seeds
                blocks.append(_Block(where, benchmark, read_entries(methods), backbones, seeds, train))
        return blocks

    def add(self, block: _Block) -> None:
        benchmark, accepts = block.benchmark, self.filter.accepts
        with located("backbones"):
            entries = [validate(BackboneEntry, {"name": e} if isinstance(e, str) else e) for e in block.backbones]
            backbones = [(*self.resolve_backbone(entry), entry.name) for entry in entries]
        variants = self.variants.unfold(block.methods)
        as_written = [variant.resolve(block.train) for variant in variants]
        changed = [self.settings.apply(variant) for variant in variants]
        with located("--set"):
            as_set = [variant.resolve(block.train) for variant in changed]
        whole = accepts("dataset", benchmark.name, benchmark.plain_name) & accepts("split", benchmark.split_name)
        for name in benchmark.tasks:
            wanted = accepts("task", name) & whole
            task = self._load_task(benchmark, name, wanted)
            rows = zip(variants, as_written, as_set, strict=True)
            for (backbone, weights, given), (variant, *resolved), seed in product(backbones, rows, block.seeds):
                selected = wanted & accepts("backbone", backbone.label, backbone.name, given)
                selected &= accepts("method", variant.label, variant.source.name) & accepts("seed", seed)
                fields: dict[str, Any] = {}
                if task:
                    written, spec = (
                        TrialSpec(method=method, recipe=recipe, backbone=backbone, data=task.spec, seed=seed)
                        for method, recipe in (resolved[0], resolved[selected])
                    )
                    fields = {"spec": spec, "id": spec.id, "replaces": written.id if written != spec else None}
                trial = Trial(
                    dataset=benchmark.name,
                    split=benchmark.split_name,
                    backbone=backbone.label,
                    method=variant.label,
                    task=name,
                    seed=seed,
                    metric=benchmark.dataset.metric,
                    grid=dict(variant.grid),
                    tuned_by=variant.tuned_by,
                    **fields,
                )
                if self._is_new(trial):
                    self.workload.trials.append(trial)
                    if selected and task:
                        self.workload.jobs.append(Job(trial, spec, task, variant.source, weights, variant.broken))

    def _load_task(self, benchmark: Benchmark, name: str, wanted: bool) -> Task | None:
        try:
            task, indexes = benchmark.load_task(name)
        except InputError:
            if wanted:
                raise
            return None  # a run of part of a suite needs only that part's data
        self.workload.indexes.update((index.key, index) for index in indexes)
        return task

    def _is_new(self, trial: Trial) -> bool:
        if trial.cell not in self.cells:
            self.cells[trial.cell] = trial.id
            return True
        if self.cells[trial.cell] != trial.id:
            raise InputError(
                f"two different trials would share the cell ({trial}): "
                "give one method a `label`, or one benchmark a `name`"
            )
        return False

    def _resolve_backbone(self, entry: BackboneEntry) -> tuple[BackboneSpec, Path | None]:
        weights = self.source.folder / entry.weights.expanduser() if entry.weights else None
        if weights and not weights.is_file():
            raise InputError(f"the weights file {weights} does not exist")
        spec = BackboneSpec(
            name=resolve_name(entry.name, entry.pretrained and not weights),
            frozen=entry.frozen,
            pretrained=bool(weights) or (entry.pretrained and entry.name != DIGITS_CNN),
            weights=file_digest(weights)[:16] if weights else None,
        )
        return spec, weights
