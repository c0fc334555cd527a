"""What `dabench data check` is pointed at: a dataset's name, a folder of domains, a CSV file or a suite."""

from dataclasses import dataclass, field
from pathlib import Path

from dabench.api.dataset import Dataset
from dabench.errors import InputError, located, unknown_name
from dabench.registry import Registry
from dabench.suite.benchmarks import Benchmark, LoadedDomains
from dabench.suite.read import read_suite
from dabench.suite.schema import BenchmarkEntry, SuiteFile
from dabench.validation import validate


@dataclass
class Subject:
    name: str
    dataset: Dataset
    benchmarks: list[Benchmark] = field(default_factory=list)
    """Those of the suite that use it."""

    @property
    def domains(self) -> list[str]:
        used = [name for benchmark in self.benchmarks for name in benchmark.domains]
        return list(dict.fromkeys(used or self.dataset.domains))

    def task_problems(self) -> list[str]:
        """Why the suite's tasks cannot be built, as when their splits do not explain their classes."""
        problems = []
        for benchmark in self.benchmarks:
            for task in benchmark.tasks:
                try:
                    benchmark.load_task(task)
                except InputError as error:
                    problems.append(f"{benchmark.split_name}, {error}")
        return problems


def read_subjects(what: str, data: Path | None) -> list[Subject]:
    registry, path = Registry(), Path(what).expanduser()
    if what in registry.entries["dataset"]:
        with located(what):
            return [Subject(what, registry.load("dataset", what)(data))]
    if path.is_dir() or path.suffix.lower() in (".csv", ".tsv"):
        return [Subject(what, registry.load("dataset", "folders" if path.is_dir() else "csv")(path=path.absolute()))]
    try:
        source = read_suite(what)
    except InputError:
        if path.suffix or path.exists():
            raise
        raise unknown_name("dataset, suite or folder", what, registry.entries["dataset"]) from None
    subjects: dict[object, Subject] = {}
    loaded: LoadedDomains = {}
    with located(source.where):
        suite = validate(SuiteFile, source.content)
        registry = Registry(source.folder / plugin.expanduser() for plugin in suite.plugins)
        for number, table in enumerate(suite.benchmarks, 1):
            with located(f"benchmark {number}"):
                benchmark = Benchmark(validate(BenchmarkEntry, table), source.folder, data, registry, loaded)
            subject = subjects.setdefault(benchmark.identity, Subject(benchmark.plain_name, benchmark.dataset))
            subject.benchmarks.append(benchmark)
    return list(subjects.values())
