"""tilewright inspect"""

from typing import Annotated

from typer import Option

from tilewright.cli.console import console, plain, progress_bar
from tilewright.cli.options import Compiling, Device, Hardware, Model, with_option_groups


@with_option_groups
def inspect(
    model: Model,
    hardware: Hardware,
    compiling: Compiling,
    device: Device = None,
    asm: Annotated[bool, Option("--asm", help="Print the accelerator's program instead.")] = False,
) -> None:
    """List a model's layers, where each one runs, and why."""
    from rich import box
    from rich.table import Column, Table

    from tilewright.compiler.listings import assembly_text

    with progress_bar() as progress:
        module = compiling.compile(model, hardware, progress, every_layer=True, device=device)
    if asm:
        print(assembly_text(module.program))
        return
    graph = module.source.graph
    state = [found for found, _ in graph.state]
    for role, ports in (("input ", graph.arguments), ("output", graph.results), ("state ", state)):
        for port in ports:
            real = f", scale {port.scale:.6g}, zero point {port.zero_point}" if port.scale else ""
            name = port.name if port.alias is None else f"{port.name} (or {port.alias})"
            print(f"{role} {plain(name)}: {port.value.dtype}{list(port.value.shape)}{real}")
    table = Table(
        Column("#", justify="right"),
        Column("Layer and operators", overflow="fold"),
        "On",
        Column("MACs", justify="right", no_wrap=True),
        Column("Tiling, or why on the host", overflow="fold"),
        box=box.SIMPLE_HEAD,
        pad_edge=False,
    )
    for number, layer in enumerate(module.program.layers):
        name = f"{plain(layer.name)}\n{plain(' + '.join(layer.ops))}"
        detail = plain(layer.tiling or layer.reason)
        table.add_row(str(number), name, layer.device, f"{layer.macs:,}", detail)
    console().print(table)
    for note in graph.notes:
        console().print(plain(note))
