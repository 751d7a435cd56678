"""Building a graph one operator at a time."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from tilewright.accel.errors import TilewrightError
from tilewright.compiler.graph import limits
from tilewright.compiler.graph.folding import drop_dead_nodes, drop_dead_state, folded
from tilewright.compiler.graph.ir import Graph, Node, Port, Value, dtype_name
from tilewright.compiler.graph.operator import Operator
from tilewright.compiler.loops import te
from tilewright.compiler.loops.functions import DTYPES
from tilewright.compiler.loops.names import Names


class GraphBuilder:
    """Checks each step as it is made, so an error names the node that caused it."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.origin: str | None = None
        """The operator in the model's file that the next nodes come from. Importers set it."""
        self._origins: dict[str, str] = {}
        self._names = Names()
        self._inputs: dict[str, Port] = {}
        self._outputs: dict[str, Port] = {}
        self._state: dict[Value, Port] = {}
        """What a run leaves, by what it finds."""
        self._nodes: list[Node] = []
        self._notes: dict[str, None] = {}
        self._defined: set[Value] = set()
        self._folded_bytes = 0

    def input(
        self,
        name: str,
        shape: Iterable[int],
        dtype: DTypeLike,
        scale: float | None = None,
        zero_point: int = 0,
    ) -> Value:
        """An input of the model. A quantised one means `(stored - zero_point) * scale`."""
        if name in self._inputs:
            raise TilewrightError(f"'{self.name}' has two inputs called '{name}'")
        tensor = te.placeholder(shape, dtype, name)
        limits.check_tensor(name, tensor.shape, tensor.dtype)
        value = Value(self._names.fresh(name), tensor.shape, tensor.dtype)
        self._inputs[name] = Port(name, value, scale, zero_point)
        self._defined.add(value)
        return value

    def state(self, name: str, initial: ArrayLike) -> Value:
        """A tensor that lasts between runs, as a run finds it. The first run finds `initial`."""
        data = np.asarray(initial, order="C")
        value = Value(self._names.fresh(name), data.shape, self.constant(data, name).dtype)
        if not data.size:
            raise TilewrightError(f"the state '{name}' has no elements")
        self._state[value] = Port(value.name, value, initial=data)
        self._defined.add(value)
        return value

    def update(self, state: Value, value: Value) -> None:
        """Make a value what the next run finds in place of `state`. The last such call holds."""
        if state not in self._state:
            raise TilewrightError("update takes a value that `state` gave, and then its new value")
        self._check_known(value, f"the state '{state.name}'")
        if (value.shape, value.dtype) != (state.shape, state.dtype):
            raise TilewrightError(
                f"the state '{state.name}' is {state.dtype}{list(state.shape)}, and cannot become "
                f"{value.dtype}{list(value.shape)}"
            )
        self._state[state] = replace(self._state[state], value=value)

    def constant(self, array: ArrayLike, name: str = "constant") -> Value:
        """A tensor that is known at compile time. The array is not copied."""
        data = np.asarray(array)
        dtype = dtype_name(data.dtype)
        if dtype not in DTYPES:
            raise TilewrightError(f"'{name}' has dtype {dtype}; the dtypes are {', '.join(DTYPES)}")
        limits.check_tensor(name, data.shape, dtype)
        return Value.constant(self._names.fresh(name), data.astype(dtype, copy=False))

    def apply(self, op: Operator, *inputs: Value, name: str | None = None) -> Value:
        """The operator's output. If every input is a constant, so is the output."""
        if not isinstance(op, Operator):
            raise TilewrightError(f'apply takes an operator, such as op("relu"), not {op!r}')
        name = self._names.fresh(name or op.name)
        for value in inputs:
            self._check_known(value, f"{name} ({op.name})")
        node = Node.apply(name, op, inputs)
        limits.check_tensor(name, node.output.shape, node.output.dtype)
        fits = self._folded_bytes + node.output.size_bytes <= limits.MAX_GENERATED_BYTES
        if fits and (constant := folded(node)):
            self._folded_bytes += constant.size_bytes
            return constant
        limits.check_node_count(self.name, len(self._nodes) + 1)
        if self.origin:
            self._origins[name] = self.origin
        self._nodes.append(node)
        self._defined.add(node.output)
        return node.output

    def output(
        self, name: str, value: Value, scale: float | None = None, zero_point: int = 0
    ) -> None:
        """Make a value the model's next output."""
        if name in self._outputs:
            raise TilewrightError(f"'{self.name}' has two outputs called '{name}'")
        self._check_known(value, f"the output '{name}'")
        if 0 in value.shape:
            raise TilewrightError(f"the output '{name}' has no elements")
        self._outputs[name] = Port(name, value, scale, zero_point)

    def output_length(self, name: str, count: Value, outputs: Iterable[str]) -> None:
        """Add an output that says how many of the first rows of these outputs count."""
        self.output(name, count)
        self._outputs[name] = replace(self._outputs[name], length_of=tuple(outputs))

    def note(self, text: str) -> None:
        """Record something that a reader of the report should know."""
        self._notes[text] = None

    def build(self) -> Graph:
        """The graph, without the nodes and the state that no output needs."""
        if not self._outputs:
            raise TilewrightError(f"'{self.name}' has no outputs")
        inputs, outputs = tuple(self._inputs.values()), tuple(self._outputs.values())
        names = Names([*self._inputs, *self._outputs])
        for found, left in self._state.items():
            name = names.fresh(left.name)
            inputs += (replace(left, name=name, value=found),)
            outputs += (replace(left, name=name),)
        nodes, notes = tuple(self._nodes), tuple(self._notes)
        graph = Graph(self.name, inputs, outputs, nodes, notes, origins=dict(self._origins))
        return drop_dead_nodes(drop_dead_state(graph))

    def _check_known(self, value: Value, user: str) -> None:
        if not isinstance(value, Value):
            raise TilewrightError(
                f"{user} was given a {type(value).__name__}; make values with input, constant "
                "and apply"
            )
        if value.data is None and value not in self._defined:
            raise TilewrightError(f"{user} reads '{value.name}', which is from another graph")
