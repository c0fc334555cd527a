"""Reading image lists (`path label`) and CSV tables of images."""

import csv
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache, lru_cache
from io import StringIO
from pathlib import Path

from dabench.api.dataset import Domain, Images
from dabench.data.folders import image_suffixes
from dabench.data.locate import Line, locate
from dabench.data.names import composed, is_clutter, plain
from dabench.data.numbering import Classes, Numbering, check_alike, given_names, read_numbering, shared_names
from dabench.errors import InputError, located
from dabench.files import file_digest

COLUMNS = {
    "path": ("path", "filepath", "imagepath", "file", "filename", "image"),
    "label": ("label", "class", "classname", "category"),
    "domain": ("domain",),
    "split": ("split",),
}
"""What each column may be called, best first."""
REQUIRED_COLUMNS = ("path", "label", "domain")
MOST_TITLE_LINES = 20
_NUMBER = re.compile(r"(-?\d{1,18})(?:[.,]0+)?")
_FURTHER_COLUMN = re.compile(r'[\t;|]|^-?\d+"?(?:\s*,|\s+"?-?\d)')


def read_image_list(
    file: Path,
    root: Path | None = None,
    *,
    classes: Classes = (),
    domain: str | None = None,
    beside: Sequence[Path] = (),
    missing_ok: bool = False,
) -> Images:
    """The images of a text file whose lines are a path and then, optionally, a class name or number.

    Numbers take their names from `classes`, else from the class folders in the paths, else from those in the
    lists `beside` this one. Paths that start at the class are also looked for in the folder named `domain`.
    """
    file = Path(file)
    lines = _list_lines(file)
    names: Mapping[str, str] = {}
    if numbering := read_numbering(lines):
        others = {} if classes or numbering.names else {other: _numbering(other) for other in beside}
        with located(file):
            if classes:
                names = given_names(lines, numbering, classes)
            else:
                names = shared_names({file: numbering} | {key: value for key, value in others.items() if value})
    with located(file):
        images = _images(lines, locate(lines, file, root, domain, missing_ok), names)
    if numbering and not (classes or numbering.names):
        # Its names may be lent by the target, whose labels must not decide even the order of the outputs.
        numbers = sorted({line.label for line in lines if line.label is not None})
        return replace(images, class_order=[names.get(number, number) for number in numbers])
    return images


def read_image_table(file: Path, root: Path | None = None) -> dict[str, Domain]:
    """The domains of a CSV file with the columns path, label, domain and, optionally, split."""
    file = Path(file)
    text = _read_text(file)
    lines: dict[str, dict[str, list[Line]]] = defaultdict(lambda: defaultdict(list))
    with located(file):
        for number, row in _table_rows(text):
            for column in ("path", "domain"):
                if not row[column]:
                    raise InputError(f"line {number} has no {column}")
            part = row.get("split", "").lower() or "train"
            if part not in ("train", "test"):
                raise InputError(f"line {number}: the split is 'train' or 'test', not {row['split']!r}")
            domain = composed(row["domain"])
            if domain not in lines and (alike := [name for name in lines if plain(name) == plain(domain)]):
                raise InputError(f"line {number} has the domain {domain!r}, and others {alike[0]!r}: spell them alike")
            if line := _line(number, row["path"], row["label"]):
                lines[domain][part].append(line)
        if not lines:
            raise InputError("it has a header and no images")
        numberings = {name: read_numbering(parts["train"]) for name, parts in lines.items()}
        check_alike({f"the domain {name!r}": found for name, found in numberings.items() if found and found.names})
        domains = {}
        for name, parts in sorted(lines.items()):
            if not parts["train"]:
                raise InputError(f"the domain {name!r} has test images only")
            read = {part: _images(some, locate(some, file, root, name), {}) for part, some in parts.items()}
            domains[name] = Domain(**read)
    return domains


def _images(lines: Sequence[Line], files: Sequence[Path | None], names: Mapping[str, str]) -> Images:
    labels = [line.label for line, file in zip(lines, files, strict=True) if file]
    return Images([file for file in files if file], [label and names.get(label, label) for label in labels])


def _read_text(file: Path) -> str:
    try:
        return file.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f'{file} is not UTF-8 text: save it as UTF-8 (in a spreadsheet, "CSV UTF-8")') from None
    except OSError as error:
        raise InputError(f"cannot read {file}: {error.strerror}") from None


def _line(number: int, path: str, label: str) -> Line | None:
    """None for clutter, which lists made with `find` or `dir` often name."""
    if whole := _NUMBER.fullmatch(label):
        label = "" if int(whole[1]) == -1 else str(int(whole[1]))  # -1 is the custom for "no label"
    path = path.replace("\\", "/")
    return None if is_clutter(path.rpartition("/")[2]) else Line(number, path, composed(label) or None)


@cache
def _line_patterns() -> tuple[re.Pattern[str], re.Pattern[str]]:
    """Paths and class names may both hold spaces, so a path ends at its suffix, or else before a last number."""
    suffixes = "|".join(map(re.escape, sorted(image_suffixes())))
    return (
        re.compile(rf"(.*(?:{suffixes}))(?:\"?[\s,;|]+\"?(.*))?", re.IGNORECASE),
        re.compile(r"(.*?[^\s,;|\"])(?:\"?(?:[\s,;|]+\"?(?=-?\d+$)|\t\"?)(.*))?"),
    )


def _list_lines(file: Path) -> list[Line]:
    with_suffix, without = _line_patterns()
    lines = []
    for number, written in enumerate(_read_text(file).split("\n"), 1):
        text = written.strip(' \t\xa0,;|"\ufeff\x1a')
        match = with_suffix.fullmatch(text)
        if not match:
            if text.startswith("#") or plain(re.split(r"[\s,;|]", text)[0]) in COLUMNS["path"]:
                continue  # a comment or a header
            match = without.fullmatch(text)
        if match and not text.startswith("# "):
            label = (match[2] or "").strip()
            if _FURTHER_COLUMN.search(label) and not _NUMBER.fullmatch(label):
                raise InputError(f"{file}: line {number} has more than a path and a label: {text!r}")
            if line := _line(number, match[1], label):
                lines.append(line)
    if not lines:
        raise InputError(f"{file} lists no images")
    return lines


def _numbering(file: Path) -> Numbering | None:
    return _remembered_numbering(file, file_digest(file) if file.is_file() else "")


@lru_cache(64)
def _remembered_numbering(file: Path, _content: str) -> Numbering | None:
    return read_numbering(_list_lines(file))


def _table_rows(text: str) -> Iterator[tuple[int, dict[str, str]]]:
    delimiter, start, header = _find_header(text.split("\n", MOST_TITLE_LINES)[:MOST_TITLE_LINES])
    positions = _positions(header)
    stream = StringIO(text)
    for _ in range(start):
        stream.readline()
    reader = csv.reader(stream, delimiter=delimiter, skipinitialspace=True)
    try:
        for written in reader:
            number, cells = start + reader.line_num, [cell.strip() for cell in written]
            if not any(cells) or list(map(plain, cells)) == header:  # joined files repeat their header
                continue
            if any(cells[len(header) :]):
                raise InputError(f"line {number} has more cells than the header: quote text that holds {delimiter!r}")
            cells += [""] * (len(header) - len(cells))
            row = {column: cells[position] for column, position in positions.items()}
            if any("\n" in cell for cell in row.values()):
                raise InputError(f"a cell that ends on line {number} holds a line break: is a quotation mark unclosed?")
            yield number, row
    except csv.Error as error:
        raise InputError(f"line {start + reader.line_num}: {error}") from None


def _find_header(lines: Sequence[str]) -> tuple[str, int, list[str]]:
    """The delimiter, the number of the header's line, and its names."""
    candidates = [
        (delimiter, number, [plain(cell) for cell in line.split(delimiter)])
        for number, line in enumerate(lines, 1)
        for delimiter in ",;\t|"
    ]
    best = max(candidates, key=lambda candidate: len(_positions(candidate[2]).keys() & REQUIRED_COLUMNS))
    delimiter, number, _ = best
    header = [plain(cell) for cell in next(csv.reader([lines[number - 1][:10_000]], delimiter=delimiter), [])]
    positions = _positions(header)
    if missing := [column for column in REQUIRED_COLUMNS if column not in positions]:
        raise InputError(
            f"its header needs the columns path, label and domain, and lacks {', '.join(missing)}: "
            f"line {number} is {lines[number - 1][:200]!r}"
        )
    for column, position in positions.items():
        if header.count(header[position]) > 1:
            raise InputError(f"its header has two {column} columns")
    return delimiter, number, header


def _positions(header: Sequence[str]) -> dict[str, int]:
    return {column: header.index(name) for column, names in COLUMNS.items() for name in names[::-1] if name in header}
