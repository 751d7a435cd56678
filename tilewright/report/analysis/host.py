"""The host's part of a run: its layers, and starting the accelerator. Both are estimates."""

import math
from collections import Counter
from collections.abc import Mapping

from tilewright.accel.config import Config
from tilewright.accel.timing import WORD_BYTES
from tilewright.compiler.host.work import HostWork
from tilewright.compiler.program import HostCall, Program, Segment
from tilewright.report.model import LayerReport

_KIB = 1024
_PATCH_OPERATIONS = 8
"""Looking an address up, and storing its four bytes into an instruction."""


def host_layer(call: HostCall, work: HostWork, config: Config) -> LayerReport:
    layer = call.layer
    cycles = work.operations / config.host.operations_per_cycle + work.software_cycles
    seconds = _seconds(cycles, config)
    weights: Counter[str] = Counter()
    for operator, weight in layer.origins or [(" + ".join(layer.ops), 1)]:
        weights[operator] += weight
    return LayerReport(
        name=layer.name,
        ops=list(layer.ops),
        device="host",
        macs=layer.macs,
        bottleneck="host",
        reason=layer.reason,
        handover_bytes=sum(size for _, size in _touched(call, work)),
        host_seconds_estimate=seconds,
        host_seconds_by_operator={
            operator: seconds * weight / weights.total()
            for operator, weight in weights.items()
            if weight
        },
    )


def launch_seconds(program: Program, work: Mapping[HostCall, HostWork]) -> dict[Segment, float]:
    """What each start costs the host, with the upkeep of its cache. The first has the copy of the
    inputs too, and the last that of the outputs."""
    host, copied = program.config.host, Counter[Segment]()
    if segments := program.segments:
        copied[segments[0]] += sum(port.value.size_bytes for port, _ in program.inputs)
        copied[segments[-1]] += sum(port.value.size_bytes for port, _ in program.outputs)
    return {
        segment: _seconds(
            host.launch_cycles
            + host.cache_cycles_per_kib * math.ceil(size / _KIB)
            + host.copy_cycles_per_kib * copied[segment] / _KIB
            + len(segment.patches) * _PATCH_OPERATIONS / host.operations_per_cycle,
            program.config,
        )
        for segment, size in _maintained_bytes(program, work).items()
    }


def _maintained_bytes(program: Program, work: Mapping[HostCall, HostWork]) -> dict[Segment, int]:
    """The host flushes what it wrote before a launch reads it, and invalidates what a launch wrote
    before it reads that. Tensors that stay on one side cost nothing."""
    maintained = {segment: len(segment.patches) * WORD_BYTES for segment in program.segments}
    unflushed = {address for _, address in program.inputs}
    stale: dict[int, tuple[Segment, int]] = {}  # by address: its writer, and the bytes left
    for port, address, *_ in program.state:  # It is as the earlier run left it.
        for step in program.steps:
            if isinstance(step, Segment) and address in step.outputs:
                stale[address] = step, port.value.size_bytes
            elif isinstance(step, HostCall) and address == _touched(step, work[step])[-1][0]:
                unflushed.add(address)

    def host_reads(address: int, size: int) -> None:
        if address in stale:
            writer, left = stale[address]
            maintained[writer] += min(size, left)
            stale[address] = writer, max(left - size, 0)

    for step in program.steps:
        if isinstance(step, Segment):
            maintained[step] += sum(size for at, size in step.inputs.items() if at in unflushed)
            unflushed -= {*step.inputs, *step.outputs}
            stale |= {address: (step, size) for address, size in step.outputs.items()}
            continue
        touched, writes = _touched(step, work[step]), len(step.layer.kernel.outputs)
        for address, size in touched[:-writes]:
            host_reads(address, size)
        for address, _ in touched[-writes:]:
            unflushed.add(address)
            stale.pop(address, None)
    for port, address in program.outputs:
        host_reads(address, port.value.size_bytes)
    return maintained


def _touched(call: HostCall, work: HostWork) -> list[tuple[int, int]]:
    """The address and the bytes used of each tensor in the shared DRAM, outputs last."""
    pairs = zip(call.arguments, work.touched_bytes, strict=True)
    return [(argument, size) for argument, size in pairs if isinstance(argument, int)]


def _seconds(host_cycles: float, config: Config) -> float:
    return host_cycles / config.host.clock_mhz / 1e6
