"""A compiled model as an image that the exported Verilog can run with no host beside it."""

import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tilewright.accel.errors import TilewrightError
from tilewright.accel.machine import machine_of
from tilewright.accel.memories import Memory
from tilewright.compiler.graph.ir import Value
from tilewright.compiler.graph.random_inputs import random_sample
from tilewright.compiler.loops.expr import Buffer
from tilewright.compiler.program import Binding, HostCall, Program, Segment
from tilewright.hw_rtl.export import Image, Span, Step
from tilewright.modules.module import Inputs, Module
from tilewright.runtime.devices import simulate
from tilewright.runtime.samples import split_samples


class _Tensor(NamedTuple):
    name: str
    start: int
    stop: int


def build_image(module: Module, inputs: Inputs | None = None) -> Image:
    """The image for the first sample of `inputs`, or for a seeded random one. The simulator gives
    the expected results, and what host layers compute is recorded as patches."""
    module = module.for_inputs(inputs)
    program, graph = module.program, module.source.graph
    if not program.segments:
        raise TilewrightError(
            "no layer runs on the accelerator, so there is nothing to export a test bench for. "
            "`tilewright inspect` gives the reasons."
        )
    given = random_sample(graph) if inputs is None else inputs
    samples, _ = split_samples(given, graph, module.source.batch)
    # The executor's own DRAM also holds what only the host uses, which the test bench will not.
    replica, exchanges, steps = program.image(), _exchanges(program), []

    def record(segment: Segment, dram: NDArray[np.uint8]) -> None:
        given, taken = next(exchanges)
        for tensor in given:
            replica[tensor.start : tensor.stop] = dram[tensor.start : tensor.stop]
        patches = _spans(given, replica)
        simulate(program.config)(segment, replica)
        steps.append(Step(segment.entry, patches, _spans(taken, replica)))
        dram[:] = replica

    module.fresh_executor().run(samples[0], record)
    return Image(program.image().tobytes(), tuple(steps), graph.name)


def _exchanges(program: Program) -> Iterator[tuple[list[_Tensor], list[_Tensor]]]:
    """For each segment, what the host wrote since the last one, and what it reads from this one."""
    outputs, taken = _ports(program.outputs), {}
    outputs += [_Tensor(port.name, at, at + size) for port, at, size, _ in program.state]
    read_later: dict[tuple[int, int], _Tensor] = {}
    for step in reversed(program.steps):
        if isinstance(step, HostCall):
            read_later |= {(t.start, t.stop): t for t in _arguments(step)[0]}
            continue
        stored = [
            access
            for instruction in step.instructions
            for access in machine_of(program.config).accesses(instruction)
            if access.memory is Memory.DRAM and access.writes
        ]
        taken[step] = [
            tensor
            for tensor in (*outputs, *read_later.values())
            if any(s.start < tensor.stop and tensor.start < s.stop for s in stored)
        ]
    given = _ports(program.inputs)
    for step in program.steps:
        if isinstance(step, HostCall):
            given += _arguments(step)[1]
        else:
            fields = (_Tensor("address", patch.field, patch.field + 4) for patch in step.patches)
            yield [*given, *fields], taken[step]
            given = []


def _ports(bindings: Iterable[Binding]) -> list[_Tensor]:
    return [_tensor(port.name, address, port.value) for port, address in bindings]


def _arguments(call: HostCall) -> tuple[list[_Tensor], list[_Tensor]]:
    """The tensors in DRAM that a host layer reads, and those that it writes."""
    kernel, split = call.layer.kernel, len(call.layer.kernel.inputs)
    reads, writes = (
        [
            _tensor(f"{call.layer.name}:{role}{index}", address, buffer)
            for index, (address, buffer) in enumerate(zip(addresses, buffers, strict=True))
            if not isinstance(address, np.ndarray)
        ]
        for role, addresses, buffers in (
            ("input", call.arguments[:split], kernel.inputs),
            ("output", call.arguments[split:], kernel.outputs),
        )
    )
    return reads, writes


def _tensor(name: str, address: int, like: Buffer | Value) -> _Tensor:
    return _Tensor(name, address, address + math.prod(like.shape) * np.dtype(like.dtype).itemsize)


def _spans(tensors: Iterable[_Tensor], dram: NDArray[np.uint8]) -> tuple[Span, ...]:
    spans: dict[tuple[int, int], Span] = {}
    for name, start, stop in tensors:
        spans.setdefault((start, stop), Span(name, start, dram[start:stop].tobytes()))
    return tuple(spans.values())
