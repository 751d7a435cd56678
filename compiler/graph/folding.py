"""A node's value at compile time, and a graph without the parts that no output needs."""

import math
from dataclasses import replace

from tilewright.accel.errors import TilewrightError
from tilewright.compiler.graph.ir import Graph, Node, Value
from tilewright.compiler.graph.operator import OpKind
from tilewright.compiler.loops.evaluate import evaluate
from tilewright.compiler.loops.stmt import blocks

_MAX_FOLDED_TERMS = 1 << 27
"""A few seconds of NumPy. Longer computations stay in the graph and run as compiled code."""


def drop_dead_nodes(graph: Graph) -> Graph:
    needed = {port.value for port in graph.outputs}
    live = []
    for node in reversed(graph.nodes):
        if node.output in needed:
            needed.update(node.inputs)
            live.append(node)
    return replace(graph, nodes=tuple(reversed(live)))


def drop_dead_state(graph: Graph) -> Graph:
    """Without the state that no result of any later run depends on."""
    if not graph.state:
        return graph
    sources = {node.output: node.inputs for node in graph.nodes}
    sources |= {before.value: (after.value,) for before, after in graph.state}
    pending = [port.value for port in graph.outputs if not port.is_state]
    needed = set(pending)
    while pending:
        fresh = set(sources.get(pending.pop(), ())) - needed
        needed |= fresh
        pending += fresh
    dead = {before.name for before, _ in graph.state if before.value not in needed}
    inputs, outputs = (
        tuple(port for port in ports if not (port.is_state and port.name in dead))
        for ports in (graph.inputs, graph.outputs)
    )
    return replace(graph, inputs=inputs, outputs=outputs)


def folded(node: Node) -> Value | None:
    """The node's output as a constant, if it can be had at compile time."""
    arrays = [value.data for value in node.inputs if value.data is not None]
    if len(arrays) < len(node.inputs) or not node.op.has_expression:
        return None
    if node.op.kind is OpKind.VIEW:
        return Value.constant(node.name, arrays[0].reshape(node.output.shape))
    kernel = node.kernel()
    terms = sum(
        math.prod(block.buffer.shape)
        * math.prod(axis.extent for axis in (block.reduction.axes if block.reduction else ()))
        for block in blocks(kernel.body)
    )
    if terms > _MAX_FOLDED_TERMS:
        return None
    try:
        return Value.constant(node.name, evaluate(kernel, arrays)[0])
    except TilewrightError as error:
        raise TilewrightError(f"{node.name} ({node.op.name}): {error}") from None
