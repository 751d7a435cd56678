"""The command line. Commands import the heavy libraries when they run, not before."""

import io
import os
import sys
from collections.abc import Iterable
from importlib import import_module
from typing import Annotated

import typer

from tilewright.accel.errors import TilewrightError
from tilewright.cli.console import plain, warnings_as_notes

_COMMANDS = (
    *("run", "compile", "verify", "report", "inspect"),
    *("config", "rtl", "soc", "synth", "tune", "explore", "generate"),
)
"""Each is a function in the module of `commands` that has its name."""


def make_app(commands: Iterable[str] = _COMMANDS) -> typer.Typer:
    app = typer.Typer(
        help="Co-design int8 accelerators: compile a model, count its cycles, run it on the RTL.",
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )
    app.callback()(_common_options)
    for name in commands:
        app.command()(getattr(import_module(f"tilewright.cli.commands.{name}"), name))
    return app


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"tilewright {version('tilewright')}")
        raise typer.Exit


def _common_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the release.")
    ] = False,
) -> None:
    pass


def main(arguments: list[str] | None = None) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # Names have letters that a terminal may lack.
    # Typer prepares every option of every command that it has, so it gets only the one named.
    first = (sys.argv[1:] if arguments is None else arguments)[:1]
    app = make_app([name for name in _COMMANDS if name in first] or _COMMANDS)
    try:
        try:
            with warnings_as_notes():
                app(arguments, prog_name="tilewright")
        finally:
            _flush_output()
    except BrokenPipeError:
        sys.exit(1)  # The reader has gone, as `head` does.
    except (TilewrightError, MemoryError, OSError) as error:
        message = "out of memory" if isinstance(error, MemoryError) else str(error)
        lines = [plain(line) for line in message.splitlines()]
        print("error: " + "\n       ".join(lines), file=sys.stderr)
        sys.exit(2)


def _flush_output() -> None:
    try:
        print(end="", flush=True)
    except OSError:
        # Python would try again on its way out, and complain.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        raise
