"""A table as every format receives it. Its text is plain: each format escapes it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

NOTHING = "–"


@dataclass
class Cell:
    text: str = NOTHING
    spread: str = ""
    """What follows the ±."""
    remark: str = ""
    rank: int = 0
    """1 for the best of its column and 2 for the second."""
    value: float | None = None
    deviation: float | None = None
    complete: bool = False
    """Whether all of its trials have a figure."""
    trials: Sequence[str] = ()


class Column(NamedTuple):
    name: str
    group: str = ""
    """The heading that it shares with its neighbours."""


@dataclass
class Row:
    label: str
    cells: list[Cell]
    published: bool = False


@dataclass
class Grid:
    columns: list[Column]
    rows: list[Row]
    corner: str = "Method"

    def mark_best(self) -> "Grid":
        """Figures that print the same share a rank. A cell with a gap takes no part."""
        for cells in zip(*(row.cells for row in self.rows if not row.published), strict=True):
            rivals = [cell for cell in cells if cell.complete]
            leading = sorted((float(cell.text) for cell in rivals), reverse=True)[:2]
            for cell in rivals if len(rivals) > 1 else ():
                if float(cell.text) in leading:
                    cell.rank = leading.index(float(cell.text)) + 1
        return self

    def folded(self, most: int) -> list["Grid"]:
        """As grids of about equal width, with at most `most` columns each. A group stays whole."""
        starts = [i for i, c in enumerate(self.columns) if not (i and c.group and c.group == self.columns[i - 1].group)]
        per_part = max(most * len(starts) // len(self.columns), 1)
        parts = -(-len(starts) // per_part)
        cuts = [*starts[:: -(-len(starts) // parts)], len(self.columns)]
        return [
            Grid(self.columns[a:b], [Row(r.label, r.cells[a:b], r.published) for r in self.rows], self.corner)
            for a, b in zip(cuts, cuts[1:], strict=False)
        ]


@dataclass
class Table:
    view: str
    title: str
    caption: str
    grids: list[Grid]
    """One above the other, under the one caption."""
    notes: list[str] = field(default_factory=list)
