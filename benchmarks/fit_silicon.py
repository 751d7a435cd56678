"""Fit the silicon model to synthesis and to CACTI, and give its error on designs that it was not
fitted to.

python benchmarks/fit_silicon.py --liberty FILE... [--sram CSV] [--fit-only | --check]

Run it after any change to the RTL; results are cached by unit. The CSV has CACTI's macros at 45 nm,
in the columns kib, word_bytes, area_mm2, access_ns and leakage_mw. Without one, the SRAM model
keeps its weights.
"""

import argparse
import csv
import itertools
import json
import sys
from pathlib import Path

import numpy as np
from scipy.optimize import nnls

from tilewright.accel.config import Config
from tilewright.files import read_bytes, write_text
from tilewright.hw_rtl.silicon import model, sram, technology
from tilewright.hw_rtl.silicon.liberty import Library, read_library
from tilewright.hw_rtl.silicon.synthesis import area_of, map_units, synthesize
from tilewright.hw_rtl.synthesis.structures import Features
from tilewright.hw_rtl.synthesis.units import UNITS
from tilewright.hw_rtl.synthesis.yosys import yosys_version

TOLERANCE = 0.15
SMALL_GATES = 1000
"""Errors are weighed against a unit's size, but a unit is taken to be at least this large."""


def design(rows: int, columns: int, lanes: int, bus: int, keys: str = "") -> Config:
    """Small scratchpads, unless `keys` has others, as KEY=VALUE."""
    sizes = {"gemm.block_in": rows, "gemm.block_out": columns, "vector.lanes": lanes}
    others = {"dram.bytes_per_cycle": bus, "sram.activation_banks": 4, "sram.activation_kib": 16}
    return Config.load("tiny").override(sizes | others | dict(k.split("=") for k in keys.split()))


SYSTOLIC, SPARSE = "gemm.dataflow=systolic", "gemm.sparsity=2:4"
DEEP = "queues.fetch=2 queues.load=3 queues.weights=16 queues.store=2 queues.compute=4"
SHALLOW = "queues.fetch=1 queues.load=2 queues.weights=2 queues.store=2 queues.compute=2"
ROWS = ("weight_memory", "parameter_memory", "unpacker")
LANES = ("accumulators", "requantizer", "vector")
# Each design is synthesised only in the units that it says something new about.
FITTED = [
    (design(4, 4, 4, 4), tuple(UNITS)),
    (
        design(4, 16, 8, 16, f"sram.activation_kib=128 dram.outstanding_bursts=2 {DEEP}"),
        tuple(unit for unit in UNITS if unit != "control"),
    ),
    (
        design(20, 4, 4, 32, f"sram.activation_kib=1536 dram.outstanding_bursts=40 {SHALLOW}"),
        ("array", "sequencer", "activation_memory", "line_buffers", "dma", "frontend", *ROWS),
    ),
    (
        design(4, 16, 16, 2, "units.alu=0 units.elementwise=0 units.line_buffers=0"),
        ("array", "move", "sequencer", "activation_memory", "dma", *LANES, *ROWS),
    ),
    (
        design(8, 4, 4, 8, "sram.activation_banks=16 units.pool=0 units.move=0"),
        ("array", "activation_memory", "sequencer", *LANES),
    ),
    (design(4, 24, 4, 8, "units.lookup=0 units.alu=0"), ("sequencer", *LANES, *ROWS)),
    (design(4, 4, 4, 4, SYSTOLIC), ("array", "sequencer", "accumulators")),
    (design(20, 4, 4, 4, SYSTOLIC), ("array", "sequencer")),
    (design(8, 12, 4, 4, f"{SYSTOLIC} sram.activation_kib=24"), ("array", "activation_memory")),
    (design(4, 20, 4, 64, f"{SYSTOLIC} sram.activation_banks=16"), ("array", "activation_memory")),
    (design(8, 4, 4, 4, SPARSE), ("array", "sequencer", "activation_memory", "weight_memory")),
]
HELD_OUT = {
    "`tiny`": Config.load("tiny"),
    "12×12 systolic, 96 KiB of activations, 16 bursts": design(
        12, 12, 4, 8, f"{SYSTOLIC} sram.activation_kib=96 dram.outstanding_bursts=16"
    ),
    "12×8 with 2:4, a bus of 16, queues of 4 and 12": design(
        12, 8, 8, 16, f"{SPARSE} queues.compute=12 queues.load=4 queues.store=4 queues.weights=4"
    ),
    "`default`": Config.load("default"),
}


def show_progress(description: str, done: int, count: int) -> None:
    print(f"{description} ({done} of {count} done)", file=sys.stderr, flush=True)


def fit(label: str, samples: list[tuple[Features, float]], least: float = 0) -> Features:
    """Least relative squares with no negative weight, so that small units predict large ones."""
    names = sorted({name for features, _ in samples for name in features})
    counts = np.array([[features.get(name, 0) for name in names] for features, _ in samples])
    measured = np.array([amount for _, amount in samples])
    scale = np.maximum(measured, least)
    weights, _ = nnls(counts / scale[:, None], measured / scale)
    worst = np.max(np.abs(counts @ weights - measured) / scale)
    print(f"{label}: within {worst:.1%} of its {len(samples)} samples", flush=True)
    return {name: float(f"{w:.5g}") for name, w in zip(names, weights, strict=True) if w}


def fit_logic(libraries: list[Library]) -> dict[str, Features]:
    """Libraries differ in how many NAND2s a flip-flop is, so several give a middle figure."""
    samples: dict[str, list[tuple[Features, float]]] = {unit: [] for unit in UNITS}
    for library, (config, telling) in itertools.product(libraries, FITTED):
        features = model.unit_features(config)
        for unit, modules in map_units(config, library, telling, show_progress).items():
            samples[unit].append((features[unit], area_of(modules, library).logic_nand2))
    return {unit: fit(unit, own, SMALL_GATES) for unit, own in samples.items()}


def fit_sram(table: Path) -> dict[str, Features]:
    rows = csv.DictReader(read_bytes(table).decode("utf-8-sig").splitlines())
    macros = [{column: float(text) for column, text in row.items()} for row in rows]
    macros = [macro for macro in macros if macro["word_bytes"] <= sram.WIDEST_BYTES]
    weights = {}
    for figure in sram.Sram._fields:
        samples = [
            (sram.macro_features(macro["kib"], macro["word_bytes"])[figure], macro[figure])
            for macro in macros
        ]
        weights[figure] = fit(f"SRAM {figure}", samples)
    return weights


def check(library: Library) -> bool:
    """Print a Markdown table of the synthesised figures and the model's errors."""
    print(f"\n{yosys_version()} and {library.name}\n")
    print("| Design | Logic, NAND2 | Model's error | Logic, mm² | SRAM, mm² | Period, ns |")
    print("|---|" + "--:|" * 5)
    passed = True
    for name, config in HELD_OUT.items():
        result = synthesize(config, library, show_progress)
        total, error = (
            result.total,
            model.estimate(config).logic_nand2 / result.total.logic_nand2 - 1,
        )
        logic, macros = (
            a / technology.UM2_PER_MM2 for a in (total.logic_area_um2, total.sram_area_um2)
        )
        print(
            f"| {name} | {total.logic_nand2:,.0f} | {error:+.1%} | {logic:.2f} | {macros:.2f} "
            f"| {result.critical_path.delay_ns:.1f} |",
            flush=True,
        )
        passed &= abs(error) <= TOLERANCE
    return passed


def main() -> None:
    parser = argparse.ArgumentParser(description=" ".join(__doc__.splitlines()[:2]))
    parser.add_argument("--liberty", type=Path, nargs="+", required=True, metavar="FILE")
    parser.add_argument("--sram", type=Path, metavar="CSV")
    part = parser.add_mutually_exclusive_group()
    part.add_argument("--fit-only", action="store_true", help="fit without measuring the error")
    part.add_argument("--check", action="store_true", help="measure the error without fitting")
    arguments = parser.parse_args()
    libraries = [read_library(read_bytes(file), str(file)) for file in arguments.liberty]
    if not arguments.check:
        weights = {
            "format_version": technology.FORMAT_VERSION,
            "tool": yosys_version(),
            "libraries": [library.name for library in libraries],
            "sram": fit_sram(arguments.sram) if arguments.sram else technology.fitted()["sram"],
            "logic": fit_logic(libraries),
        }
        write_text(technology.WEIGHTS_FILE, json.dumps(weights, indent=2) + "\n")
        technology.fitted.cache_clear()
    verdicts = [] if arguments.fit_only else [check(library) for library in libraries]
    sys.exit(0 if all(verdicts) else 1)


if __name__ == "__main__":
    main()
