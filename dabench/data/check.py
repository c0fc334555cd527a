"""Looking over a dataset before it is trained on."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from dabench.api.dataset import Dataset, Images
from dabench.data.decode import UnreadableImage, decode, strict_decoding
from dabench.data.index import array_digest, checked_items
from dabench.data.progress import in_parallel
from dabench.data.standard import StandardDataset, sizes_of
from dabench.errors import InputError, located
from dabench.files import file_digest

TRIAL_SIZE = 8
"""Images are decoded to this size, which reads every byte of them and costs least."""

Item = Path | np.ndarray


@dataclass
class Part:
    """A domain, or one of its splits."""

    name: str
    published: int | None
    classes: Counter[str | None]
    """Images per class; None counts those with no label."""
    samples: dict[str | None, list[Item]] = field(default_factory=lambda: defaultdict(list))


@dataclass(frozen=True, slots=True)
class Copy:
    part: str
    label: str | None
    where: Path | int
    """A file, or a row of an array."""


@dataclass
class Findings:
    parts: list[Part] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    """Domains that do not load, or that differ from the published ones."""
    unreadable: list[str] = field(default_factory=list)
    duplicates: list[list[Copy]] = field(default_factory=list)
    """Sets of identical images."""


def check_dataset(dataset: Dataset, domains: Sequence[str], samples_per_class: int) -> Findings:
    findings = Findings()
    copies: dict[str, list[Copy]] = defaultdict(list)
    for name in domains:
        try:
            with located(name):
                domain = dataset.load(name)
                parts = (
                    {f"{name} train": domain.train, f"{name} test": domain.test}
                    if domain.test
                    else {name: domain.train}
                )
                published: Sequence[int | None] = [None] * len(parts)
                if isinstance(dataset, StandardDataset) and name in dataset.sizes:
                    published = dataset.sizes[name] if domain.test else [sum(dataset.sizes[name])]
                    if departures := dataset.departures({name: sizes_of(domain)}):
                        findings.problems.append(f"{name}: {departures}")
                for (title, images), size in zip(parts.items(), published, strict=False):
                    part = Part(title, size, Counter(label if label is None else str(label) for label in images.labels))
                    findings.unreadable += _read_all(images, part, copies, samples_per_class)
                    findings.parts.append(part)
        except InputError as error:
            findings.problems.append(str(error))
    findings.duplicates = [same for same in copies.values() if len(same) > 1]
    return findings


def _read_all(images: Images, part: Part, copies: dict[str, list[Copy]], samples_per_class: int) -> list[str]:
    """Note each image's digest and the part's samples. Return what is wrong with the images that cannot be read."""
    items = checked_items(images)

    def identify(row: int) -> str | UnreadableImage:
        item = items[row]
        if not isinstance(item, Path):
            return array_digest(item)
        try:
            decode(item, TRIAL_SIZE)
        except UnreadableImage as error:
            return error
        return file_digest(item)

    with strict_decoding():
        found = list(in_parallel(identify, range(len(items)), f"Checking {part.name}"))
    # Samples by digest: the first files of a folder are often frames of one scene.
    for digest, row in sorted((digest, row) for row, digest in enumerate(found) if isinstance(digest, str)):
        item, label = items[row], None if images.labels[row] is None else str(images.labels[row])
        copies[digest].append(Copy(part.name, label, item if isinstance(item, Path) else row))
        if len(part.samples[label]) < samples_per_class:
            part.samples[label].append(item)
    return [str(error) for error in found if not isinstance(error, str)]
