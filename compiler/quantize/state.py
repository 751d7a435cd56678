"""State that integer layers make is kept as integers, so that the host need not touch it."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Literal, NamedTuple

from tilewright.compiler.graph.ir import Graph, Node, Port, Value
from tilewright.compiler.ops.elementwise import Dequantize, Quantize
from tilewright.compiler.quantize.calibration import Spread, covering
from tilewright.compiler.quantize.grids import Grid, carried_inputs


class StateGrid(NamedTuple):
    """It is plain data, which a module's file holds."""

    name: str
    dtype: Literal["int8", "int16"]
    scale: float
    zero: int


def grids_of_state(graph: Graph) -> tuple[StateGrid, ...]:
    """Of the state that `with_integer_state` has made integer."""
    return tuple(
        StateGrid(p.name, "int8" if p.value.dtype == "int8" else "int16", p.scale, p.zero_point)
        for p, _ in graph.state
        if p.scale is not None
    )


def with_one_range_for_state(graph: Graph, spreads: Mapping[Value, Spread]) -> dict[Value, Spread]:
    """What a run finds, what it leaves and all that only moves it share a range, so a frame that is
    passed along for many steps is rounded once."""
    spreads = dict(spreads)
    for found, left in graph.state:
        sharing = dict.fromkeys([found.value, left.value])
        for node in graph.nodes:
            if any(value in sharing for value in carried_inputs(node)):
                sharing[node.output] = None
        members = [value for value in sharing if value in spreads]
        low, high, *_ = covering(spreads[value] for value in members)
        spreads |= {value: spreads[value]._replace(low=low, high=high) for value in members}
    return spreads


def with_integer_state(graph: Graph, grids: Mapping[str, Grid]) -> Graph:
    """The graph with quantise and dequantise annotations at the ports of the named state."""
    first, last, inputs, outputs = [], [], dict[str, Port](), dict[str, Port]()
    for found, left in graph.state:
        if grid := grids.get(found.name):
            stored = Value(found.value.name, found.value.shape, grid.dtype)
            real = Dequantize(grid.scale, grid.zero)
            first.append(Node(f"{found.name}/dequantize", real, (stored,), found.value))
            rounding = Quantize(grid.scale, grid.zero, grid.dtype)
            last.append(Node.apply(f"{found.name}/quantize", rounding, [left.value]))
            port = Port(
                found.name, stored, grid.scale, grid.zero, initial=grid.quantize(found.initial)
            )
            inputs[port.name], outputs[port.name] = port, replace(port, value=last[-1].output)
    return replace(
        graph,
        inputs=tuple(inputs.get(p.name, p) if p.is_state else p for p in graph.inputs),
        outputs=tuple(outputs.get(p.name, p) if p.is_state else p for p in graph.outputs),
        nodes=(*first, *graph.nodes, *last),
    )
