"""What a pass needs to turn one graph into another, front to back."""

from dataclasses import replace

from tilewright.compiler.graph.folding import drop_dead_nodes, folded
from tilewright.compiler.graph.ir import Graph, Node, Port, Value
from tilewright.compiler.graph.operator import Operator
from tilewright.compiler.loops.names import Names


class Rewriter:
    """A pass may keep a node and also add a better form of it: what goes unused is dropped."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._nodes: list[Node] = []
        self._substitutes: dict[Value, Value] = {}
        self._notes = dict.fromkeys(graph.notes)

    def current(self, value: Value) -> Value:
        return self._substitutes.get(value, value)

    def substitute(self, old: Value, new: Value) -> None:
        """Nodes that are kept from now on, and the outputs, read `new` in place of `old`."""
        self._substitutes[old] = new

    def keep(self, node: Node) -> None:
        self._nodes.append(replace(node, inputs=tuple(map(self.current, node.inputs))))

    def apply(self, op: Operator, *inputs: Value, name: str, fold: bool = True) -> Value:
        node = Node.apply(name, op, inputs)
        if fold and (constant := folded(node)):
            return constant
        self._nodes.append(node)
        return node.output

    def note(self, text: str) -> None:
        self._notes[text] = None

    def finish(self, *more_outputs: Port) -> Graph:
        """The new graph. Names are made unique only now, so that survivors keep theirs."""
        ports = tuple(replace(p, value=self.current(p.value)) for p in self._graph.outputs)
        ports += more_outputs
        graph = drop_dead_nodes(replace(self._graph, outputs=ports, nodes=tuple(self._nodes)))
        names, renamed, nodes = Names(), dict[Value, Value](), []
        for port in graph.inputs:
            names.fresh(port.value.name)
        for node in graph.nodes:
            name = names.fresh(node.name)
            renamed[node.output] = replace(node.output, name=name)
            inputs = tuple(renamed.get(value, value) for value in node.inputs)
            nodes.append(Node(name, node.op, inputs, renamed[node.output]))
        ports = tuple(replace(p, value=renamed.get(p.value, p.value)) for p in ports)
        origins = {
            new.name: graph.origins[old.name]
            for old, new in zip(graph.nodes, nodes, strict=True)
            if old.name in graph.origins
        }
        notes = tuple(self._notes)
        return replace(graph, outputs=ports, nodes=tuple(nodes), notes=notes, origins=origins)
