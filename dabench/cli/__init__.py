"""The command line. Each command is a thin layer over a Python function, imported only when it runs."""

import sys

import typer

from dabench.cli import listing, run
from dabench.errors import InputError

app = typer.Typer(
    help="Benchmark unsupervised visual domain adaptation.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command("run")(run.run)
app.command("list")(listing.list_plugins)


def main() -> None:
    try:
        app(prog_name="dabench")
    except InputError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)
