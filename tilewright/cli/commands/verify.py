"""tilewright verify"""

from typer import Exit

from tilewright.cli.console import console, plain, progress_bar
from tilewright.cli.options import Compiling, Feeding, Hardware, Model, with_option_groups

_BITS = {True: "same", False: "DIFFER", None: "unknown"}


@with_option_groups
def verify(model: Model, hardware: Hardware, compiling: Compiling, feeding: Feeding) -> None:
    """Check the simulator's bits and cycles against the RTL."""
    from rich import box
    from rich.table import Column, Table

    from tilewright.hardware import verification

    feeding.check()
    with progress_bar() as progress:
        module = compiling.compile(model, hardware, progress, device="sim")
        result = verification.verify(module, feeding.read(module), progress)
    numbers = (
        Column(name, justify="right", no_wrap=True) for name in ("Simulator", "RTL", "Error")
    )
    names = Column("Layer", no_wrap=True, max_width=max(console().width - 45, 12))
    table = Table(
        names, *numbers, Column("Bits", no_wrap=True), box=box.SIMPLE_HEAD, pad_edge=False
    )
    for row in (*result.layers, result.total):
        cycles = f"{row.simulator_cycles:,}", f"{row.rtl_cycles:,}", f"{row.error:+.2%}"
        table.add_row(plain(row.name), *cycles, _BITS[row.bits_agree])
    console().print(table)
    for problem in result.problems:
        print(plain(problem))
    if result.problems:
        raise Exit(1)
    print("The simulator and the RTL agree.")
