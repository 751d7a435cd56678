"""How near the simulator is to the RTL, and how fast each runs."""

import shutil
import statistics
import subprocess
import time
from pathlib import Path

import numpy as np

import tilewright as tw
from benchmarks.cycles import MLPERF_TINY
from benchmarks.tables import markdown
from tilewright.hardware.verification import LONG_LAYER_CYCLES, verify
from tilewright.hw_rtl.bench import Bench
from tilewright.sim.function import execute_program
from tilewright.sim.timing import time_program

DESIGNS = {
    **{preset: tw.Config.load(preset) for preset in ("tiny", "default", "large")},
    "8×32 array": tw.Config().override({"gemm.block_in": 8, "gemm.block_out": 32}),
    **{f"latency {n}": tw.Config().override({"dram.latency": n}) for n in (5, 200)},
    **{f"{n} bytes per cycle": tw.Config().override({"dram.bytes_per_cycle": n}) for n in (4, 32)},
}


def table(models: Path) -> str:
    rows, totals = [], []
    for label, config in DESIGNS.items():
        results = [verify(tw.compile(models / n / "model.tflite", config)) for n in MLPERF_TINY]
        totals += [abs(result.total.error) for result in results]
        layers = [x for r in results for x in r.layers if x.rtl_cycles > LONG_LAYER_CYCLES]
        cells = [f"{r.total.rtl_cycles:,} ({r.total.error:+.2%})" for r in results]
        bits = "same" if all(result.total.bits_agree for result in results) else "DIFFER"
        rows.append((label, *cells, f"{max(abs(layer.error) for layer in layers):.2%}", bits))
    text = markdown(("Design", *MLPERF_TINY, "Worst layer", "Bits"), rows)
    return f"{text}\n\nThe mean error of the totals is {statistics.mean(totals):.3%}."


def engines_table() -> str:
    """CXXRTL gets the smaller workload, since ResNet-18 would take it many minutes."""
    rows = []
    for workload, engine in (("resnet18", "verilator"), ("resnet8", "cxxrtl")):
        if engine == "verilator" and not shutil.which(engine):
            continue
        program = tw.compile(workload).program
        (segment,), config = program.segments, program.config
        simulated = program.image()
        port, address = program.inputs[0]
        simulated[address:][: port.value.size_bytes] = np.random.default_rng(0).integers(
            0, 256, port.value.size_bytes
        )
        measured = simulated.copy()
        start = time.perf_counter()
        execute_program(segment.instructions, config, simulated)
        cycles = time_program(segment.instructions, config, segment.entry).total_cycles
        ours = time.perf_counter() - start
        with Bench(config, engine=engine) as bench:
            start = time.perf_counter()
            trace = bench.run(measured, segment.entry).trace
            theirs = time.perf_counter() - start
        rates = round(trace.total_cycles / theirs, -3), round(cycles / ours, -3)
        error = f"{cycles / trace.total_cycles - 1:+.2%}"
        bits = "same" if np.array_equal(simulated, measured) else "DIFFER"
        rows.append(
            (workload, _name(engine), *map(int, rates), f"{theirs / ours:.0f}×", error, bits)
        )
    return markdown(
        ("Workload", "RTL engine", "Its cycles/s", "Simulator's", "Speed-up", "Error", "Bits"), rows
    )


def _name(engine: str) -> str:
    if engine != "verilator":
        return "CXXRTL"
    return " ".join(subprocess.check_output([engine, "--version"], text=True).split()[:2])
