"""From a program and its traces to a report."""

import math
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from typing import Any

from tilewright.accel.config import Config
from tilewright.accel.dram_timing import peak_bytes_per_cycle
from tilewright.accel.errors import TilewrightError
from tilewright.accel.isa import End
from tilewright.accel.machine import machine_of
from tilewright.accel.sparse_weights import PRUNED_NOTE
from tilewright.accel.timing import ceil_div
from tilewright.accel.trace import Trace
from tilewright.accel.units.base import BusUnit
from tilewright.compiler.graph.ir import Graph
from tilewright.compiler.host.work import host_work
from tilewright.compiler.ops.dynamic import DynamicQuantize
from tilewright.compiler.program import HostCall, Program, Segment
from tilewright.report.analysis.banks import bank_report, unused_key_notes
from tilewright.report.analysis.breakdown import issued_macs, split_windows
from tilewright.report.analysis.causes import (
    bottleneck_of,
    causes_of,
    explain,
    largest_loss,
    with_host,
)
from tilewright.report.analysis.energy import estimate_energy
from tilewright.report.analysis.host import host_layer, launch_seconds
from tilewright.report.analysis.silicon import estimate_silicon
from tilewright.report.analysis.traffic import traffic_of
from tilewright.report.model import FORMAT_VERSION, Breakdown, Details, EnergyEstimate, LayerReport
from tilewright.report.report import Report

_ADD_QUANTIZE = (
    "add --quantize with a .npy or .npz file of sample inputs, or --quantize random if only the "
    "cycles matter."
)
_FLOAT_NOTE = f"Float layers run on the host. To put them on the accelerator, {_ADD_QUANTIZE}"
_DYNAMIC_NOTE = (
    "The model is quantised dynamically, so the host finds scales and rounds between its layers. "
    f"To make it fully integer, {_ADD_QUANTIZE}"
)
_DENSE_ARRAY_NOTE = (
    "This array multiplies zeros too. The broadcast one skips them with --set gemm.sparsity=2:4."
)
_DENSE_WEIGHTS_NOTE = (
    "No zeros are skipped: no layer that would gain has weights with the pattern 2:4. "
    "--prune 2:4 imposes it, for a cycle study."
)
_NO_GAIN_NOTE = "No zeros are skipped: no pruned layer has sums long enough to gain by it."
KEPT_IN_FLOAT_NOTE = "The layers that --precision keeps in float run on the host."
_QUANTIZER_NOTES = (KEPT_IN_FLOAT_NOTE, "Quantised to ", "Quantised with ", "Nothing was quantised")
"""How the notes begin of which --quantize leaves at least one."""


def build_report(
    program: Program,
    traces: Sequence[Trace],
    graph: Graph,
    device: str,
    notes: Sequence[str] = (),
    file: str = "",
) -> Report:
    """`traces` has one entry for each of the program's segments, from the simulator or the RTL."""
    _check_rates(program.config)
    config, trace_of = program.config, dict(zip(program.segments, traces, strict=True))
    calls = [step for step in program.steps if isinstance(step, HostCall)]
    work = {call: host_work(call.layer.kernel, config.host.core == "rv32im") for call in calls}
    launches = launch_seconds(program, work)
    layers: list[LayerReport] = []
    energies: list[EnergyEstimate] = []
    for step in program.steps:
        if isinstance(step, HostCall):
            layers.append(host_layer(step, work[step], config))
            continue
        (first, *others), own = zip(*_accelerator_layers(step, trace_of[step], config), strict=True)
        layers += [first.model_copy(update={"launch_seconds_estimate": launches[step]}), *others]
        energies += own

    cycles = sum(layer.cycles for layer in layers)
    macs = sum(layer.macs for layer in layers if layer.device == "accel")
    skipped = sum(layer.skipped_macs for layer in layers)
    seconds = cycles / config.clock_mhz / 1e6
    host_seconds = math.fsum(layer.host_seconds_estimate for layer in layers)
    starting_seconds = math.fsum(launches.values())
    breakdown = Breakdown(**_added(layer.breakdown for layer in layers))
    energy = EnergyEstimate(**_added(energies))
    causes = _added(layer.causes.items() for layer in layers)
    whole = with_host(causes, (host_seconds + starting_seconds) * config.clock_mhz * 1e6)
    advice = _quantizing_advice(program, graph) if device in ("sim", "rtl") else []
    advice += _sparsity_advice(graph, config, skipped) if macs else []
    advice += _unused_unit_notes(program) if cycles else []

    rows: Sequence[object] = range(len(layers))
    if graph.repeated:
        from tilewright.report.analysis.repeats import folded, row_name

        rows = names = [row_name(layer.name, graph.repeated) for layer in layers]
        layers = folded(layers, names)

    @cache
    def details() -> Details:
        from tilewright.report.analysis.details import details_of

        return details_of(program, traces, dict(zip(program.layers, rows, strict=True)))

    return Report(
        format_version=FORMAT_VERSION if breakdown.model_extra else 1,
        model=graph.name,
        file=file,
        device=device,
        config=config.to_dict(),
        end_to_end_seconds=seconds + host_seconds + starting_seconds,
        total_cycles=cycles,
        macs=macs,
        skipped_macs=skipped,
        utilization=_utilization(macs - skipped, cycles, config),
        seconds=seconds,
        host_seconds_estimate=host_seconds,
        launches=len(launches),
        launch_seconds_estimate=starting_seconds,
        bottleneck=bottleneck_of(whole) if cycles else "host",
        breakdown=breakdown,
        causes=causes,
        dram_read_bytes=sum(trace.dram_read_bytes for trace in traces),
        dram_write_bytes=sum(trace.dram_write_bytes for trace in traces),
        sram_read_bytes=_added(layer.sram_read_bytes.items() for layer in layers),
        sram_write_bytes=_added(layer.sram_write_bytes.items() for layer in layers),
        dram_banks=bank_report(traces, config),
        energy_joules_estimate=math.fsum(layer.energy_joules_estimate for layer in layers),
        energy=energy,
        silicon_estimate=estimate_silicon(config, macs, seconds, energy) if cycles else None,
        notes=[*graph.notes, *notes, *advice, *unused_key_notes(config.dram)],
        layers=layers,
    ).with_details_from(details)


def _accelerator_layers(
    segment: Segment, trace: Trace, config: Config
) -> Iterator[tuple[LayerReport, EnergyEstimate]]:
    unit_of, work, bus = machine_of(config).unit_of, {}, {}
    for position, op in enumerate(segment.instructions):
        unit = unit_of[type(op)]
        if not isinstance(unit, BusUnit):
            work[position] = unit.work(op, config)
        elif not isinstance(op, End):
            bursts = unit.bursts(op, config)
            bus[position] = sum(bursts.beats), bursts.beat_bytes
    windows = split_windows(segment, trace, work, bus, config)
    traffics = traffic_of(segment, work, bus, config)
    for (layer, positions), window, traffic in zip(segment.layers, windows, traffics, strict=True):
        cycles, causes = window.breakdown.total, causes_of(window, traffic, config)
        on_chip = [(segment.instructions[at], work[at]) for at in positions if at in work]
        done = [each for _, each in on_chip]
        energy = estimate_energy(done, traffic, config)
        skipped = sum(x.skipped_macs for x in done) * layer.macs // issued_macs(done, layer.macs)
        array_cycles = ceil_div(layer.macs - skipped, config.multipliers)
        bus_cycles = math.ceil(traffic.dram / peak_bytes_per_cycle(config))
        report = LayerReport(
            name=layer.name,
            ops=list(layer.ops),
            device="accel",
            macs=layer.macs,
            skipped_macs=skipped,
            cycles=cycles,
            utilization=_utilization(layer.macs - skipped, cycles, config),
            bottleneck=bottleneck_of(causes),
            explanation=explain(largest_loss(causes), on_chip, traffic, config),
            breakdown=window.breakdown,
            causes=causes,
            roofline_bound="compute" if array_cycles >= bus_cycles else "memory",
            roofline_cycles=max(array_cycles, bus_cycles),
            tiling=layer.tiling,
            instructions=len(positions),
            dram_read_bytes=traffic.dram_read,
            dram_write_bytes=traffic.dram_write,
            reloaded_bytes=traffic.reloaded_weights + traffic.reloaded_activations,
            spilled_bytes=traffic.spilled,
            sram_read_bytes={str(memory): n for memory, n in traffic.sram_read.items() if n},
            sram_write_bytes={str(memory): n for memory, n in traffic.sram_write.items() if n},
            energy_joules_estimate=sum(joules for _, joules in energy),
        )
        yield report, energy


def _utilization(macs: int, cycles: int, config: Config) -> float:
    """A layer can get ahead while the one before it still stores, which would exceed 1."""
    return min(macs / (config.multipliers * cycles), 1.0) if cycles else 0.0


def _quantizing_advice(program: Program, graph: Graph) -> list[str]:
    if any(note.startswith(_QUANTIZER_NOTES) for note in graph.notes):
        return []
    if _has_float_products(program, graph):
        return [_FLOAT_NOTE]
    is_dynamic = any(isinstance(node.op, DynamicQuantize) for node in graph.nodes)
    return [_DYNAMIC_NOTE] if is_dynamic else []


def _sparsity_advice(graph: Graph, config: Config, skipped_macs: int) -> list[str]:
    is_pruned = any(note.startswith(PRUNED_NOTE) for note in graph.notes)
    if not config.gemm.is_sparse:
        return [_DENSE_ARRAY_NOTE] if is_pruned else []
    if skipped_macs:
        return []
    return [_NO_GAIN_NOTE if is_pruned else _DENSE_WEIGHTS_NOTE]


def _unused_unit_notes(program: Program) -> list[str]:
    machine = machine_of(program.config)
    if not machine.plug_ins:
        return []
    emitted = {type(op) for segment in program.segments for op in segment.instructions}
    return [
        f"No layer uses the unit '{unit.name}': none has the expression of one of its intrinsics, "
        "or other hardware is faster at it. `compile --dump` writes the expressions to its "
        "`loops` file."
        for unit in machine.plug_ins
        if emitted.isdisjoint(unit.instructions)
    ]


def _has_float_products(program: Program, graph: Graph) -> bool:
    """Of the kind that quantising would put on the accelerator."""
    if not any(layer.device == "host" and layer.macs for layer in program.layers):
        return False
    from tilewright.compiler.quantize.precision import has_float_layers

    return has_float_layers(graph)


def _added(records: Iterable[Iterable[tuple[Any, Any]]]) -> dict[Any, Any]:
    total: dict[Any, Any] = {}
    for record in records:
        for key, amount in record:
            total[key] = total.get(key, 0) + amount
    return total


def _check_rates(config: Config) -> None:
    """Past these, times overflow what a report can hold and draw."""
    values = config.to_dict()
    for key in ("clock_mhz", "host.clock_mhz", "host.operations_per_cycle"):
        if not 1e-30 <= values[key] <= 1e30:
            raise TilewrightError(f"{key} = {values[key]}: a report needs it from 1e-30 to 1e30")
