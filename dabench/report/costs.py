"""What each method cost to train."""

from collections import defaultdict
from collections.abc import Sequence

from dabench.report import captions
from dabench.report.cells import summary
from dabench.report.entries import Entry
from dabench.report.panels import Panel
from dabench.report.request import Request
from dabench.report.table import Cell, Column, Grid, Row, Table

COLUMNS = ("Device", "Trials", "Steps", "ms per step", "s per trial", "Total minutes", "Peak GiB")
CAPTION = (
    "Training time, as a mean over the finished trials of all tasks and seeds, with a row for each device. "
    "A trial's time includes its evaluations, but not decoding images or computing frozen features."
)


def time_table(panel: Panel, request: Request) -> list[Table]:
    rows = []
    for series in panel.series:
        by_device: dict[str, list[Entry]] = defaultdict(list)
        for entry in series.entries:
            if entry.status == "done":
                start = entry.folder.start()
                by_device[str(start.provenance.get("device", "unknown")) if start else "unknown"].append(entry)
        for device, entries in by_device.items():
            finished = Cell(f"{len(entries)} of {len(series.entries)}")
            cells = _costs(entries, series.settings["steps"], request.digits)
            rows.append(Row(series.name, [Cell(device), finished, *cells]))
        if not by_device:
            rows.append(Row(series.name, [Cell(), Cell(f"0 of {len(series.entries)}"), *(Cell() for _ in COLUMNS[2:])]))
    grid = Grid(list(map(Column, COLUMNS)), rows)
    return [Table("time", panel.title, CAPTION, [grid], captions.notes(panel, request.select))]


def _costs(entries: Sequence[Entry], steps: int, digits: int) -> list[Cell]:
    results = [entry.result for entry in entries if entry.result]
    seconds = sum(result.seconds for result in results)
    per_step = 1000 * sum(result.step_seconds for result in results) / (steps * len(results))
    memory = max(result.peak_memory for result in results) / 2**30
    cells = [summary([value], entries, digits) for value in (per_step, seconds / len(results), seconds / 60)]
    return [summary([steps], entries, 0), *cells, summary([memory], entries, digits) if memory else Cell()]
