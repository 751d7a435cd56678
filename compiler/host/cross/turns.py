"""The host's turns: what it does before the first launch, between two, and after the last."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np

from tilewright.compiler.host.cross.routine import Routine
from tilewright.compiler.host.cross.upkeep import FIELD_BYTES
from tilewright.compiler.program import Argument, Binding, HostCall, Program, Segment

KernelCalls = Mapping[HostCall, tuple[str, list[Argument]]]
"""The symbol of each host layer's code, and its arguments."""


@dataclass
class Turn:
    symbol: str
    inputs: tuple[Binding, ...] = ()
    calls: list[HostCall] = field(default_factory=list)
    outputs: tuple[Binding, ...] = ()
    launch: Segment | None = None
    """What follows it, whose instructions it patches."""

    def define(self, routine: Routine, kernels: KernelCalls) -> None:
        """As a function of its inputs, its outputs and the memory, which gives 0 or an error."""
        sources, targets = routine.pointers(len(self.inputs)), routine.pointers(len(self.outputs))
        for (port, address), source in zip(self.inputs, sources, strict=True):
            routine.copy(routine.pointer(address), source, port.value.size_bytes)
        for call in self.calls:
            routine.call_kernel(*kernels[call])
        for patch in self.launch.patches if self.launch else ():
            routine.set_address(patch)
        for (port, address), target in zip(self.outputs, targets, strict=True):
            routine.copy(target, routine.pointer(address), port.value.size_bytes)
        routine.define(self.symbol, [*sources, *targets, routine.memory], 0)

    def accesses(self) -> Iterator[tuple[range, bool]]:
        """Each span of the memory that it uses, and whether it writes it."""
        for bindings, writes in ((self.inputs, True), (self.outputs, False)):
            for port, address in bindings:
                yield range(address, address + port.value.size_bytes), writes
        for call in self.calls:
            kernel = call.layer.kernel
            buffers = (*kernel.inputs, *kernel.outputs)
            for index, (start, buffer) in enumerate(zip(call.arguments, buffers, strict=True)):
                if not isinstance(start, np.ndarray):
                    yield range(start, start + buffer.size_bytes), index >= len(kernel.inputs)
        for patch in self.launch.patches if self.launch else ():
            yield range(patch.position, patch.position + FIELD_BYTES), False
            yield range(patch.field, patch.field + FIELD_BYTES), True


def turns_of(program: Program) -> list[Turn]:
    turns = [Turn("tilewright_turn_0", inputs=program.inputs)]
    for step in program.steps:
        if isinstance(step, Segment):
            turns[-1].launch = step
            turns.append(Turn(f"tilewright_turn_{len(turns)}"))
        else:
            turns[-1].calls.append(step)
    turns[-1].outputs = program.outputs
    return turns
