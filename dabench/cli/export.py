"""`dabench export`."""

import sys
from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from dabench.cli.report import Plugins


def export(
    to: Annotated[Path, Option(metavar="DIR", help="A new folder, or an earlier export to bring up to date.")],
    results: Annotated[list[Path] | None, Argument(help="Results folders. Default: results/runs.")] = None,
    suite: Annotated[list[str] | None, Option(metavar="NAME", help="Default: every suite. Repeatable.")] = None,
    curves: Annotated[bool, Option("--curves", help="Also copy the curves of the losses.")] = False,
    plugin: Plugins = None,
) -> None:
    """Copy the small records that reports need, with the validators' scores."""
    from rich.console import Console
    from rich.progress import track

    from dabench.report.export import export

    console = Console(stderr=True)
    shown = partial(track, description="Scoring", console=console, transient=True, disable=not console.is_terminal)
    count = export(results or (), to, suites=suite or (), curves=curves, plugins=plugin or (), track=shown)
    print(f"Exported {count} trials to {to}", file=sys.stderr)
