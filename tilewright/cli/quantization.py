"""The table that --quantize prints."""

from collections.abc import Sequence

from rich.table import Column, Table

from tilewright.cli.console import console
from tilewright.compiler.quantize import LayerError
from tilewright.report.views.names import short_names

_OTHER_CELLS = 24
"""The result, the error, and the gaps between the columns."""


def print_errors(errors: Sequence[LayerError]) -> None:
    table = Table(
        Column("Layer", overflow="fold"),
        "Operator",
        "Result",
        Column("Error", justify="right"),
        title="Quantisation error: RMS, relative to the float model",
        title_justify="left",
        box=None,
    )
    terminal = console()
    room = terminal.width - _OTHER_CELLS - max(len("Operator"), *(len(e.op) for e in errors))
    names = short_names([error.name for error in errors], max(room, 8))
    for name, error in zip(names, errors, strict=True):
        table.add_row(name, error.op, error.result_dtype, f"{error.relative_error:.2%}")
    terminal.print(table)
