"""Nodes that run users' own code: a loop function, an external function, or a code generator.

Graphs name such code and registries hold it, so a stored graph has none.
"""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, TypeAlias

from numpy.typing import NDArray

from tilewright.accel.errors import TilewrightError
from tilewright.compiler.graph.fused import Fused, fuse_nodes
from tilewright.compiler.graph.ir import Graph, Port, Value
from tilewright.compiler.graph.operator import Operator, OpKind, operator
from tilewright.compiler.graph.patterns import Match, Pattern, rewrite
from tilewright.compiler.loops import te
from tilewright.compiler.loops.kernel import Kernel
from tilewright.compiler.loops.te import Tensor
from tilewright.compiler.loops.verify import verify
from tilewright.compiler.registry import Registry
from tilewright.compiler.schedule import Schedule
from tilewright.compiler.schedule.arguments import with_inputs

Loops: TypeAlias = Kernel | Schedule
ExternalFunction: TypeAlias = Callable[..., Any]
"""Takes an array for each input and then one to fill. A ctypes function gets their addresses."""


class _Backend(NamedTuple):
    generate: Callable[[Graph], Loops | ExternalFunction]
    patterns: tuple[Pattern, ...]


KERNELS: Registry[Loops | Callable[..., Loops | Tensor]] = Registry("loop function")
FUNCTIONS: Registry[ExternalFunction] = Registry("external function")
BACKENDS: Registry[_Backend] = Registry("back end")


def register_kernel(name: str, kernel: Loops | Callable[..., Loops | Tensor]) -> None:
    """For `CallKernel`: a kernel, a schedule, or a function that makes one of those or a tensor
    expression from the input tensors."""
    KERNELS.add(name, kernel)


def register_function(
    name: str, function: ExternalFunction, *, replaces: Pattern | None = None
) -> None:
    """For `CallExternal`. The `default` pipeline also calls it in place of what it `replaces`."""
    if not callable(function):
        raise TilewrightError(f"the external function '{name}' cannot be called")
    FUNCTIONS.add(name, function)
    if replaces is not None:
        register_backend(name, lambda _: function, replaces)


def register_backend(
    name: str, generate: Callable[[Graph], Loops | ExternalFunction], *patterns: Pattern
) -> None:
    """The `default` pipeline hands each match of the patterns, earlier patterns first, to
    `generate` as a graph. It returns a kernel, a schedule or an external function that takes all
    of that graph's inputs. Those that are constants have their `value.data`."""
    BACKENDS.add(name, _Backend(generate, patterns))


def dispatch_external(graph: Graph) -> Graph:
    for name, backend in BACKENDS.entries.items():

        def delegated(match: Match, name: str = name) -> Value:
            fused = fuse_nodes(match.nodes).op
            assert isinstance(fused, Fused)
            return match.apply(_Delegated(name, fused), *match.inputs)

        for pattern in backend.patterns:
            graph = rewrite(graph, pattern, delegated)
    return graph


class _OwnKernel(Operator):
    """Its kernel comes whole from elsewhere, so `compute` gives only the output's type."""

    has_expression = False

    def macs(self, *inputs: Tensor) -> int:
        return self.as_kernel(*inputs).macs


@operator("call_kernel", OpKind.OPAQUE)
class CallKernel(_OwnKernel):
    """Calls a registered loop function. A scheduled one runs as it is scheduled."""

    function: str = field(repr=False)

    @property
    def labels(self) -> tuple[str, ...]:
        return (self.function,)

    def compute(self, *inputs: Tensor) -> Tensor:
        (output,) = self.as_kernel(*inputs).outputs
        return te.placeholder(output.shape, output.dtype, output.name)

    def as_kernel(self, *inputs: Tensor) -> Kernel:
        entry = KERNELS[self.function]
        made = entry(*inputs) if callable(entry) else entry
        if isinstance(made, Tensor):
            made = te.kernel(inputs, made, self.function)
        return _fitted(made, inputs, self.function)


@operator("call_external", OpKind.OPAQUE)
class CallExternal(_OwnKernel):
    """Calls a registered external function, which fills an output of this shape and dtype."""

    function: str = field(repr=False)
    shape: tuple[int, ...] = field(repr=False)
    dtype: str = field(default="float32", repr=False)

    @property
    def labels(self) -> tuple[str, ...]:
        return (self.function,)

    def compute(self, *inputs: Tensor) -> Tensor:
        FUNCTIONS.require([self.function])
        return te.placeholder(self.shape, self.dtype, "output")

    def as_kernel(self, *inputs: Tensor) -> Kernel:
        function = _over_arrays(FUNCTIONS[self.function], len(inputs) + 1)
        return Kernel(self.function, inputs, (self.compute(),), (), function)


@dataclass(frozen=True)
class _Delegated(_OwnKernel):
    """A subgraph that a back end took. Only passes make these, so none is ever stored."""

    name = "delegated"
    kind = OpKind.OPAQUE

    backend: str
    subgraph: Fused = field(repr=False)
    _generated: list[Loops | ExternalFunction] = field(
        default_factory=list, repr=False, compare=False
    )

    @property
    def labels(self) -> tuple[str, ...]:
        return (f"{self.backend}({'+'.join(self.subgraph.labels)})",)

    def compute(self, *inputs: Tensor) -> Tensor:
        return self.subgraph.compute(*inputs)

    def macs(self, *inputs: Tensor) -> int:
        return self.subgraph.macs(*inputs)

    def as_kernel(self, *inputs: Tensor) -> Kernel:
        if not self._generated:
            self._generated.append(BACKENDS[self.backend].generate(self._graph(inputs)))
        made, meaning = self._generated[0], te.kernel(inputs, self.compute(*inputs), self.backend)
        if callable(made):
            return replace(meaning, external=_over_arrays(made, len(inputs) + 1))
        kernel = _fitted(made, inputs, self.backend)
        got, wanted = (f"{k.outputs[0].dtype}{list(k.outputs[0].shape)}" for k in (kernel, meaning))
        if got != wanted:
            raise TilewrightError(f"{self.backend} gave a kernel of {got} for a graph of {wanted}")
        return kernel

    def _graph(self, inputs: Sequence[Tensor]) -> Graph:
        values = [Value(tensor.name, tensor.shape, tensor.dtype, tensor.data) for tensor in inputs]
        ports = tuple(Port(value.name, value) for value in values)
        members = enumerate(self.subgraph.members)
        names = [f"{member.op.labels[0]}_{position}" for position, member in members]
        nodes = self.subgraph.unfused(values, names)
        return Graph(self.backend, ports, (Port("output", nodes[-1].output),), tuple(nodes))


def _fitted(loops: object, inputs: Sequence[Tensor], name: str) -> Kernel:
    """The checked kernel, reading these tensors, so that it sees which of them are constant."""
    if not isinstance(loops, Kernel | Schedule):
        raise TilewrightError(f"'{name}' gave a {type(loops).__name__}, not a kernel or a schedule")
    verify(loops.original if isinstance(loops, Schedule) else loops)
    kernel = loops.kernel if isinstance(loops, Schedule) else loops
    if len(kernel.outputs) != 1:
        raise TilewrightError(f"'{name}' has {len(kernel.outputs)} outputs and a node has one")
    taken, given = (
        ", ".join(f"{buffer.dtype}{list(buffer.shape)}" for buffer in buffers)
        for buffers in (kernel.inputs, inputs)
    )
    if taken != given:
        raise TilewrightError(f"'{name}' takes ({taken}) and was given ({given})")
    return with_inputs(kernel, inputs)


def _over_arrays(function: ExternalFunction, count: int) -> Callable[..., None]:
    """The function on arrays, with inputs that it cannot change under later layers."""
    if isinstance(function, ctypes._CFuncPtr):  # type: ignore[attr-defined]
        address = ctypes.cast(function, ctypes.c_void_p).value or 0
        on_addresses = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * count)(address)
        return lambda *arrays: on_addresses(*(array.ctypes.data for array in arrays))

    def call(*arrays: NDArray[Any]) -> None:
        *inputs, output = (array.view() for array in arrays)
        for array in inputs:
            array.flags.writeable = False
        result = function(*inputs, output)
        if hasattr(result, "shape") and result is not output:
            raise TilewrightError(
                f"{getattr(function, '__name__', function)} returned an array; an external "
                "function must fill its last argument instead"
            )

    return call
