"""`dabench report`."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from dabench.cli import options
from dabench.errors import unknown_name
from dabench.files import write_text


def report(
    results: Annotated[list[Path] | None, Argument(help="Results folders. Default: results/runs.")] = None,
    format: Annotated[str, Option(metavar="markdown|csv")] = "markdown",
    select: Annotated[str, Option(metavar="RULE", help="last, oracle or a validator.")] = "last",
    output: Annotated[Path | None, Option(metavar="FILE", help="Default: standard output.")] = None,
    only: options.Only = None,
    metric: Annotated[list[str] | None, Option(metavar="NAME", help="Repeatable.")] = None,
) -> None:
    """Print the tables of the recorded trials."""
    from dabench.report import frame, markdown
    from dabench.report.entries import read_entries
    from dabench.report.leaderboard import leaderboard
    from dabench.report.metrics import read_metrics
    from dabench.report.panels import arrange
    from dabench.report.request import Request
    from dabench.report.scores import Validators
    from dabench.report.selection import Selector

    if format not in ("markdown", "csv"):
        raise unknown_name("format", format, ("markdown", "csv"))
    entries = read_entries(results or (), only or ())
    request = Request(Selector(select, Validators()), read_metrics(metric or ()))
    request.select.check(entries)
    if format == "csv":
        text = frame.to_csv(frame.long_rows(entries, request.select, request.metrics))
    else:
        text = markdown.render([table for panel in arrange(entries) for table in leaderboard(panel, request)])
    write_text(output, text) if output else sys.stdout.write(text)
