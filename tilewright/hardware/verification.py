"""The simulator against the RTL: the same program on the same bytes, layer by layer."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tilewright.accel.errors import TilewrightError
from tilewright.accel.trace import Trace
from tilewright.compiler.graph.random_inputs import random_sample
from tilewright.compiler.program import Layer, Segment
from tilewright.compiler.target import Progress
from tilewright.modules.module import Inputs, Module
from tilewright.report import build_report
from tilewright.runtime.devices import Rtl, simulate
from tilewright.runtime.samples import split_samples

TOTAL_TOLERANCE = 0.02
LAYER_TOLERANCE = 0.05
LONG_LAYER_CYCLES = 1000
"""Shorter layers are not held to the tolerance: a few cycles of arbitration would exceed it."""


class Comparison(NamedTuple):
    name: str
    simulator_cycles: int
    rtl_cycles: int
    bits_agree: bool | None
    """None for a layer after the first difference in its segment."""

    @property
    def error(self) -> float:
        return (self.simulator_cycles - self.rtl_cycles) / max(self.rtl_cycles, 1)


class Verification(NamedTuple):
    layers: list[Comparison]
    differences: list[str]
    """Where the RTL's bits first depart from the simulator's."""
    wrong_timings: list[str]
    """For each segment, the first instruction to take other cycles than its unit says."""

    @property
    def total(self) -> Comparison:
        simulated = sum(layer.simulator_cycles for layer in self.layers)
        measured = sum(layer.rtl_cycles for layer in self.layers)
        return Comparison("total", simulated, measured, not self.differences)

    @property
    def problems(self) -> list[str]:
        limits = [(x, LAYER_TOLERANCE) for x in self.layers if x.rtl_cycles > LONG_LAYER_CYCLES]
        wrong_cycles = self.wrong_timings or [
            f"{row.name}: the simulator's cycles are {row.error:+.1%} from the RTL's"
            for row, limit in [*limits, (self.total, TOTAL_TOLERANCE)]
            if abs(row.error) > limit
        ]
        return self.differences + wrong_cycles


def verify(
    module: Module, inputs: Inputs | None = None, progress: Progress | None = None
) -> Verification:
    """Every segment starts from the simulator's DRAM, and all of DRAM is compared after it."""
    module = module.for_inputs(inputs)
    program, config, graph = module.program, module.config, module.source.graph
    if not program.segments:
        raise TilewrightError("no layer runs on the accelerator, so there is nothing to verify")
    given = random_sample(graph) if inputs is None else inputs
    samples, _ = split_samples(given, graph, module.source.batch)
    bits: dict[Layer, bool | None] = {}
    differences = []

    with Rtl(config, None, progress) as rtl:

        def run_both(segment: Segment, dram: NDArray[np.uint8]) -> None:
            before, measured = dram.copy(), dram.copy()
            simulate(config)(segment, dram)
            rtl(segment, measured)
            wrong = np.flatnonzero(dram != measured)
            if wrong.size and segment.layers[-1][0] not in bits:
                position, text = _locate(module, segment, before, int(wrong[0]), progress)
                for layer, positions in segment.layers:
                    if position < positions.stop:
                        bits[layer] = False if position in positions else None
                    if position in positions:
                        differences.append(f"{layer.name}: {text}")

        module.fresh_executor().run_all(samples, run_both, progress)

    def cycles(traces: list[Trace]) -> list[int]:
        report = build_report(program, traces, replace(graph, repeated=""), "rtl")
        return [layer.cycles for layer in report.layers]

    measured = cycles(rtl.traces[: len(program.segments)])
    rows = zip(program.layers, cycles(module.traces_at(samples[0])), measured, strict=True)
    return Verification(
        [Comparison(x.name, a, b, bits.get(x, True)) for x, a, b in rows if x.device == "accel"],
        differences,
        list(_wrong_timings(module, rtl.traces)),
    )


def _wrong_timings(module: Module, measured: list[Trace]) -> Iterator[str]:
    from tilewright.hw_rtl.bench import first_wrong_timing

    for segment, trace in zip(module.program.segments, measured, strict=False):
        if wrong := first_wrong_timing(segment.instructions, module.config, trace):
            position, text = wrong
            yield next(f"{layer.name}: {text}" for layer, own in segment.layers if position in own)


def _locate(
    module: Module,
    segment: Segment,
    dram: NDArray[np.uint8],
    address: int,
    progress: Progress | None,
) -> tuple[int, str]:
    from tilewright.hw_rtl.bench import first_difference

    difference = first_difference(module.config, dram, segment.entry, progress=progress)
    if difference is None:
        return len(segment.instructions) - 1, f"DRAM byte {address} differs at the end"
    return difference.index, str(difference)
