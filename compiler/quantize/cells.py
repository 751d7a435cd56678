"""Finding the gates of recurrent cells, such as an unrolled LSTM's or GRU's.

A cell's sums range far beyond the few units in which its gates turn, and its memory adds up the
errors of every step. So both need more steps than other layers' results do.
"""

from collections import defaultdict

from tilewright.compiler.graph.ir import Graph, Node, Value
from tilewright.compiler.ops.elementwise import Binary, Unary
from tilewright.compiler.ops.movement import Reshape, Slice

_GATES = (Unary("sigmoid"), Unary("tanh"))


def cell_ends(graph: Graph) -> set[Node]:
    """The sums and products of a tanh and what a sigmoid has gated."""
    squashed = {node.output for node in graph.nodes if node.op == Unary("tanh")}
    gated: set[Value] = set()
    for node in graph.nodes if squashed else ():
        follows = isinstance(node.op, Binary | Reshape | Slice) and gated.intersection(node.inputs)
        if follows or node.op == Unary("sigmoid"):
            gated.add(node.output)
    return {
        node
        for node in graph.nodes
        if isinstance(node.op, Binary)
        and any(a in squashed and b in gated for a, b in (node.inputs, node.inputs[::-1]))
    }


def cell_nodes(graph: Graph) -> set[Node]:
    """The ends, and all the elementwise work that is joined to them."""
    found = cell_ends(graph)
    touching: defaultdict[Value, list[Node]] = defaultdict(list)
    for node in graph.nodes if found else ():
        if isinstance(node.op, Binary | Reshape | Slice) or node.op in _GATES:
            for value in (*node.inputs, node.output):
                touching[value] += [node] * (value.data is None)
    pending = list(found)
    while pending:
        node = pending.pop()
        fresh = {
            n for value in (*node.inputs, node.output) for n in touching.pop(value, ())
        } - found
        found |= fresh
        pending += fresh
    return found
