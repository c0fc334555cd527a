"""`dabench run`."""

import sys
from typing import Annotated

import typer
from typer import Option

import dabench
from dabench.cli import options
from dabench.files import DEFAULT_RESULTS


def run(
    suite: options.Suite,
    data: options.Data = None,
    results: options.Results = DEFAULT_RESULTS,
    devices: options.Devices = None,
    only: options.Only = None,
    set: options.Set = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Check the suite and list its trials.")] = False,
    tracking: options.Tracking = True,
    keep_weights: Annotated[bool, Option("--keep-weights", help="Keep each trial's final weights.")] = False,
    deterministic: Annotated[bool, Option("--deterministic", help="Repeat GPU runs bit for bit.")] = False,
    compile: Annotated[bool | None, Option(help="Default: on a GPU, when the suite repays it.")] = None,
    foreground: Annotated[bool, Option("--foreground", help="Train in this process, one by one.")] = False,
) -> None:
    """Train the trials of a suite that have no result yet."""
    summary = dabench.run(
        suite,
        data=data,
        results=results,
        devices=devices,
        only=only or (),
        set=set or (),
        dry_run=dry_run,
        tracking=tracking,
        keep_weights=keep_weights,
        deterministic=deterministic,
        compile=compile,
        foreground=foreground,
    )
    if dry_run:
        from tabulate import tabulate

        rows = [(*trial.cell, trial.id, summary.status(trial)) for trial in summary.trials]
        headers = ("dataset", "split", "backbone", "method", "task", "seed", "trial", "status")
        print(tabulate(rows, headers, disable_numparse=True))
    print(summary, file=sys.stderr)
    raise typer.Exit(0 if summary.ok or dry_run else 1)
