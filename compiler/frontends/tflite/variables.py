"""What a TFLite model keeps between runs: resource variables, and tensors that are marked variable.

One becomes state of the graph when a run reads it before writing it. Until then it is only a name
for the value that was last written.
"""

from collections.abc import Callable, Collection
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from tilewright.accel.errors import TilewrightError
from tilewright.compiler.frontends.common.input_shapes import batched
from tilewright.compiler.frontends.tflite.model_file import FileOperator, FileTensor, ModelFile
from tilewright.compiler.graph import limits
from tilewright.compiler.graph.builder import GraphBuilder
from tilewright.compiler.graph.ir import Value


class Resource(NamedTuple):
    container: bytes
    shared_name: bytes

    @classmethod
    def of(cls, handle: FileOperator) -> "Resource":
        return cls(handle.options.get("Container", b""), handle.options.get("SharedName", b""))

    @property
    def name(self) -> str:
        return repr(self.shared_name.decode(errors="replace"))[1:-1] or "variable"


Variable: TypeAlias = Resource | FileTensor


def assigned_resources(model: ModelFile) -> set[Resource]:
    """Those that a run may change. The others are constants."""
    resources: dict[FileTensor | None, Resource] = {}
    assigned = set()
    for operator in model.all_operators(skipping="CALL_ONCE"):
        if operator.kind == "VAR_HANDLE":
            resources |= dict.fromkeys(operator.outputs, Resource.of(operator))
        elif operator.kind == "ASSIGN_VARIABLE":
            assigned |= {resources[handle] for handle in operator.inputs if handle in resources}
        receivers = [graph.inputs for graph in operator.subgraphs]
        for tensors in (*receivers, *[operator.outputs] * (operator.kind == "WHILE")):
            # From the end, since the first input of an IF is its condition.
            passed = zip(reversed(operator.inputs), reversed(tensors), strict=False)
            resources |= {new: resources[old] for old, new in passed if old in resources}
    return assigned


class Variables:
    """Their values at one point of a run. With a batch, each stream has its own rows of them."""

    def __init__(self, builder: GraphBuilder, assigned: Collection[Resource], batch: int) -> None:
        self._builder, self._assigned, self._batch = builder, assigned, batch
        self.resources: list[Resource] = []
        """A handle is a position in this list, so it passes through loops as any number does."""
        self.current: dict[Variable, Value] = {}
        self._found: dict[Variable, Value] = {}
        self._initial: dict[Variable, Value] = {}
        self._initialisers: set[ModelFile] = set()
        self._is_initialising = False

    @property
    def state_names(self) -> list[str]:
        return [variable.name for variable in self._found]

    def initialise(self, graph: ModelFile, run: Callable[[], object]) -> None:
        """What `run` writes is what the first run finds. Each graph runs only once."""
        if graph not in self._initialisers:
            self._initialisers.add(graph)
            outer, self._is_initialising = self._is_initialising, True
            run()
            self._is_initialising = outer

    def read(self, variable: Variable, blank: Callable[[], NDArray[Any]]) -> Value:
        """`blank` gives the contents of one that nothing initialises."""
        if variable in self.current and not self._is_initialising:
            return self.current[variable]
        if variable not in self._initial:
            self._initial[variable] = self._builder.constant(blank(), f"{variable.name}/initial")
        value = self._initial[variable]
        if self._is_initialising:
            return value
        if self._may_change(variable):
            if variable not in self._found:
                self._found[variable] = self._builder.state(variable.name, self._repeated(value))
            value = self._found[variable]
        return self.current.setdefault(variable, value)

    def write(self, variable: Variable, value: Value) -> None:
        if self._is_initialising:
            if variable in self.current or value.data is None:
                raise TilewrightError(
                    f"'{variable.name}' is used before CALL_ONCE gives it its first value; "
                    "export the model again"
                )
            self._initial[variable] = value
        elif self._may_change(variable):
            self.current[variable] = value
        else:
            raise TilewrightError(
                f"'{variable.name}' is assigned through a handle that stands for several "
                "variables; export the model with a VAR_HANDLE for each"
            )

    def finish_run(self) -> None:
        for variable, state in self._found.items():
            value = self.current.get(variable, state)
            if value.data is not None and batched(value.shape, self._batch) == state.shape:
                value = self._builder.constant(self._repeated(value), f"{variable.name}/next")
            self._builder.update(state, value)

    def _may_change(self, variable: Variable) -> bool:
        return isinstance(variable, FileTensor) or variable in self._assigned

    def _repeated(self, constant: Value) -> NDArray[Any]:
        shape = batched(constant.shape, self._batch)
        limits.check_tensor(constant.name, shape, constant.dtype)
        return np.resize(np.asarray(constant.data), shape)
