"""The command line. Commands import the heavy libraries when they run, not before."""

import io
import os
import sys
from typing import Annotated

import typer

from tilewright.accel.errors import TilewrightError
from tilewright.cli.commands import (
    compile,
    config,
    explore,
    inspect,
    report,
    rtl,
    run,
    synth,
    tune,
    verify,
)
from tilewright.cli.console import plain, warnings_as_notes

app = typer.Typer(
    help="Co-design int8 accelerators: compile a model, count its cycles, run it on the RTL.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (
    run.run,
    compile.compile,
    verify.verify,
    report.report,
    inspect.inspect,
    config.config,
    rtl.rtl,
):
    app.command()(command)
app.command()(synth.synth)
app.command()(tune.tune)
app.command()(explore.explore)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"tilewright {version('tilewright')}")
        raise typer.Exit


@app.callback()
def _common_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the release.")
    ] = False,
) -> None:
    pass


def main(arguments: list[str] | None = None) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # Names have letters that a terminal may lack.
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
