"""The command line. Each command imports what it needs when it runs, so that all of them start quickly."""

import sys

import typer

from hotkv.cli.data import backup, copy
from hotkv.cli.prefix import prefix
from hotkv.cli.replay import replay
from hotkv.cli.report import report
from hotkv.cli.serve import serve
from hotkv.errors import HotKVError

app = typer.Typer(
    help="Cache, limit and account for language-model calls.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for command in (serve, report, replay, prefix, backup, copy):
    app.command()(command)


def main() -> None:
    try:
        app()
    except HotKVError as error:
        sys.exit(f"hotkv: {error}")
