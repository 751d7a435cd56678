"""Leaving each tensor of state where the next run looks for it.

Its new value is written straight over the old one if all that reads the old one has run by then.
Otherwise it is written elsewhere, and copied at the end of the run.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

from tilewright.compiler.graph.ir import Port, Value
from tilewright.compiler.linking.layers import BoundLayer

Copy = Callable[[str, Value, Value], BoundLayer]
"""From a name, a source and a target, a layer that copies the one to the other."""

Outputs = list[tuple[Port, Value]]
"""Each with the stored value that holds its bytes."""


def with_state_in_place(
    layers: Sequence[BoundLayer],
    inputs: Sequence[Port],
    outputs: Sequence[tuple[Port, Value]],
    copy: Copy,
) -> tuple[list[BoundLayer], Outputs]:
    """The layers with the copies that they need, and outputs that `link` can take."""
    layers, outputs = list(layers), list(outputs)
    found = {port.name: port.value for port in inputs if port.is_state}

    def move(position: int, purpose: str) -> None:
        port, source = outputs[position]
        target = replace(source, name=port.name, data=None)
        layers.append(copy(f"{port.name} ({purpose})", source, target))
        outputs[position] = port, target

    is_unchanged = [port.is_state and value is found[port.name] for port, value in outputs]
    for position, (_, value) in enumerate(outputs):
        if value in found.values() and not is_unchanged[position]:
            move(position, "kept")
    placed: set[Value] = set()
    last_read = {value: step for step, bound in enumerate(layers) for value in bound.reads}
    first_write = {v: step for step, bound in list(enumerate(layers))[::-1] for v in bound.writes}
    for position, (port, value) in enumerate(outputs):
        if not port.is_state or is_unchanged[position]:
            continue
        if value in placed or first_write.get(value, -1) <= last_read.get(found[port.name], -1):
            move(position, "update")
        else:
            placed.add(value)
    return layers, outputs
