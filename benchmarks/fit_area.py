"""Fit the area model to Yosys, and give its error on designs that it was not fitted to.

python benchmarks/fit_area.py [--check | --variants | --units UNIT ...]

Run it after any change to the RTL. Synthesis results are cached by unit, so only the units that
changed are synthesised again. With an empty cache, name those with `--units`, and the others keep
their weights. `--variants` fits only the structures that `default` lacks, such as those of a
systolic array. `--check` leaves all the stored weights as they are.
"""

import argparse
import json
import sys

import numpy as np
from scipy.optimize import nnls

from tilewright.accel.config import Config
from tilewright.files import write_text
from tilewright.hw_rtl.synthesis import area_model
from tilewright.hw_rtl.synthesis.features import unit_features
from tilewright.hw_rtl.synthesis.parts import RESOURCE_NAMES, Resources, total
from tilewright.hw_rtl.synthesis.structures import Features
from tilewright.hw_rtl.synthesis.units import UNITS
from tilewright.hw_rtl.synthesis.yosys import synthesize, yosys_version

KEYS = (
    *("gemm.block_in", "gemm.block_out", "vector.lanes", "dram.bytes_per_cycle"),
    *("sram.activation_kib", "sram.activation_banks", "sram.weight_kib"),
    *("sram.accumulator_kib", "sram.parameter_kib"),
)
Samples = list[tuple[Features, Resources]]

TOLERANCES = {"luts": 0.15, "dsps": 0.10, "brams": 0.10}
SMALL_COUNT = 200
"""Errors are weighed against a unit's size, but a unit is taken to be at least this large."""


def design(*values: int, without: tuple[str, ...] = ()) -> Config:
    switches = {f"units.{unit}": False for unit in without}
    return Config().override(dict(zip(KEYS, values, strict=True)) | switches)


ROWS = ("weight_memory", "parameter_memory")
LANES = ("requantizer", "vector")
# Each design is synthesised only in the units that it says something new about.
FITTED = [
    (design(4, 4, 4, 4, 16, 4, 16, 4, 6), tuple(UNITS)),
    (design(4, 16, 8, 16, 64, 4, 256, 2, 96), tuple(u for u in UNITS if u != "control")),
    (
        design(32, 4, 4, 32, 128, 4, 16, 64, 2),
        ("array", "sequencer", "activation_memory", "dma", *ROWS),
    ),
    (
        design(8, 4, 4, 4, 1024, 8, 1024, 128, 48),
        ("array", "accumulators", "activation_memory", "sequencer", *ROWS),
    ),
    (design(4, 4, 4, 8, 32, 16, 64, 1, 12), ("accumulators", "activation_memory")),
    (design(4, 32, 4, 8, 64, 4, 64, 32, 12), ("accumulators", *LANES, *ROWS)),
    (design(4, 4, 4, 4, 16, 4, 16, 4, 6, without=("alu",)), ("requantizer", "sequencer")),
    (design(4, 16, 8, 16, 64, 4, 256, 2, 96, without=("alu", "move")), ("sequencer",)),
    (design(4, 4, 4, 4, 16, 4, 16, 4, 6, without=("pool",)), ("vector", "sequencer")),
    (design(4, 4, 4, 4, 16, 4, 16, 4, 6, without=("lookup", "line_buffers")), ("vector", "array")),
    (design(4, 4, 4, 4, 16, 4, 16, 4, 6, without=("elementwise",)), LANES),
    (design(4, 32, 32, 8, 64, 4, 64, 32, 12, without=("alu", "elementwise")), ("move",)),
]
SMALLEST = design(4, 4, 4, 4, 16, 4, 16, 4, 6)
SYSTOLIC, SPARSE = {"gemm.dataflow": "systolic"}, {"gemm.sparsity": "2:4"}
NO_DSPS = {"fpga.array_dsps": 0}
QUEUES = tuple(f"queues.{name}" for name, _ in Config().queues)
DEEP = dict.fromkeys((*QUEUES, "dram.outstanding_bursts"), 24)
# These price the structures that none of the designs above has.
VARIANTS = [
    (SMALLEST.override(SYSTOLIC), ("array", "sequencer", "accumulators")),
    (SMALLEST.override(SYSTOLIC | {"gemm.block_in": 20}), ("array", "sequencer")),
    (SMALLEST.override(NO_DSPS), ("array",)),
    (SMALLEST.override(NO_DSPS | SYSTOLIC), ("array",)),
    (SMALLEST.override(SPARSE | {"gemm.block_in": 8}), ("array", "sequencer")),
    (
        SMALLEST.override(DEEP | {"sram.activation_kib": 24}),
        ("frontend", "dma", "activation_memory"),
    ),
]
HELD_OUT = {
    "tiny": Config.load("tiny"),
    "default": Config.load("default"),
    "4×8": design(4, 8, 4, 8, 128, 4, 32, 16, 24),
    "4×8 without `move` and `alu`": design(4, 8, 4, 8, 128, 4, 32, 16, 24, without=("move", "alu")),
    "16×4": design(16, 4, 4, 4, 64, 4, 512, 8, 3),
    "8×12 systolic, 96 KiB of activations, deep queues": design(
        8, 12, 4, 2, 96, 4, 48, 8, 6
    ).override(SYSTOLIC | dict.fromkeys(DEEP, 20)),
    "12×4 with 2:4, short queues": design(12, 4, 4, 8, 48, 4, 24, 4, 6).override(
        SPARSE | dict.fromkeys(DEEP, 3)
    ),
    "8×16": design(8, 16, 4, 16, 512, 4, 16, 4, 12),
}


def show_progress(description: str, done: int, count: int) -> None:
    print(f"{description} ({done + 1} of {count})", file=sys.stderr, flush=True)


def measure(designs: list[tuple[Config, tuple[str, ...]]], wanted: list[str]) -> Samples:
    samples = []
    for config, telling in designs:
        if not (units := [unit for unit in telling if unit in wanted]):
            continue
        result = synthesize(config, area_model.FAMILY, units, show_progress)
        samples += [(unit_features(config)[unit], used) for unit, used in result.units.items()]
    return samples


def fit(samples: Samples, resource: str, names: list[str], earlier: Features) -> Features:
    """New weights for some structures, beside the earlier ones of the others. It is least squares
    with no negative weight, which is what lets small units predict large ones."""
    kept = {name: weight for name, weight in earlier.items() if name not in names}
    explained = [sum(kept.get(n, 0) * count for n, count in f.items()) for f, _ in samples]
    counts = np.array([[features.get(name, 0) for name in names] for features, _ in samples])
    measured = np.array([getattr(used, resource) for _, used in samples])
    scale = np.maximum(measured, SMALL_COUNT)
    rest = (measured - explained) / scale
    weights, _ = nnls(counts / scale[:, None], rest, maxiter=100 * len(names))
    rounded = zip(names, np.round(weights, 4).tolist(), strict=True)
    return dict(sorted((kept | {name: weight for name, weight in rounded if weight}).items()))


def structures_of(designs: list[tuple[Config, tuple[str, ...]]]) -> set[str]:
    return {
        name
        for config, units in designs
        for unit in units
        for name, count in unit_features(config)[unit].items()
        if count
    }


def refit(units: list[str], only_variants: bool) -> dict[str, Features]:
    """The weights of memories belong to no one unit, so change only if all units are fitted."""
    weights = json.loads(area_model.WEIGHTS_FILE.read_text(encoding="utf-8"))["weights"]
    owners = {*units, "ram"} if set(units) == set(UNITS) else set(units)
    usual = structures_of(FITTED)
    stages = [(FITTED, usual), (VARIANTS, structures_of(VARIANTS) - usual)]
    for designs, structures in stages[only_variants:]:
        if names := sorted(name for name in structures if name.split(".")[0] in owners):
            samples = measure(designs, units)
            weights = {kind: fit(samples, kind, names, weights[kind]) for kind in Resources._fields}
    return weights


def checked_ranges() -> dict[str, list[int]]:
    sizes = [area_model.hardware_sizes(config) for config in HELD_OUT.values()]
    return {key: [min(s[key] for s in sizes), max(s[key] for s in sizes)] for key in (*KEYS, *DEEP)}


def check() -> tuple[str, bool]:
    """A Markdown table of Yosys's counts and the model's errors, and whether those are small."""
    lines = [f"| Design | {' | '.join(RESOURCE_NAMES.values())} |", "|---|" + "---:|" * 4]
    passed = True
    for name, config in HELD_OUT.items():
        measured = synthesize(config, area_model.FAMILY, progress=show_progress).total
        predicted, cells = total(area_model.estimate(config).values()), []
        for resource, actual, guess in zip(Resources._fields, measured, predicted, strict=True):
            error = guess / actual - 1
            passed &= abs(error) <= TOLERANCES.get(resource, np.inf)
            cells.append(f"{actual:,} ({error:+.1%})")
        lines.append(f"| {name} | {' | '.join(cells)} |")
    return "\n".join(lines), passed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--check", action="store_true", help="measure the error without fitting")
    parser.add_argument("--variants", action="store_true", help="keep the weights of `default`")
    parser.add_argument("--units", nargs="+", choices=UNITS, default=list(UNITS), metavar="UNIT")
    arguments = parser.parse_args()
    if not arguments.check:
        model = {
            "format_version": area_model.FORMAT_VERSION,
            "tool": yosys_version(),
            "checked": checked_ranges(),
            "weights": refit(arguments.units, arguments.variants),
        }
        write_text(area_model.WEIGHTS_FILE, json.dumps(model, indent=2) + "\n")
    table, passed = check()
    print(f"{yosys_version()}, with the model's error in brackets\n\n{table}")
    sys.exit(0 if passed else 1)


if __name__ == "__main__":
    main()
