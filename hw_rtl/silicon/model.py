"""Area and leakage at 45 nm with no synthesis, from weights that benchmarks/fit_silicon.py fits."""

from typing import NamedTuple

from tilewright.accel.config import Config
from tilewright.accel.machine import machine_of
from tilewright.accel.memories import Memory, row_beat_bytes
from tilewright.hw_rtl.silicon.sram import sram
from tilewright.hw_rtl.silicon.technology import NAND2_LEAKAGE_WATTS, NAND2_UM2, UM2_PER_MM2, fitted
from tilewright.hw_rtl.synthesis import structures
from tilewright.hw_rtl.synthesis.structures import Features

_WATTS_PER_MILLIWATT = 1e-3
_OPERATIONS_PER_TERA = 1e12


class Silicon(NamedTuple):
    logic_nand2: int
    logic_mm2: float
    sram_mm2: float
    leakage_watts: float
    uncounted_units: list[str]
    """Those that are plugged in, to which nothing is fitted."""

    @property
    def area_mm2(self) -> float:
        return self.logic_mm2 + self.sram_mm2


def estimate(config: Config) -> Silicon:
    gates = round(sum(logic_nand2(config).values()))
    rams = [ram for held in structures.rams(config).values() for ram in held]
    macros = [sram(ram.bits, ram.words, ram.copies) for ram in rams]
    sram_watts = sum(macro.leakage_mw for macro in macros) * _WATTS_PER_MILLIWATT
    return Silicon(
        logic_nand2=gates,
        logic_mm2=gates * NAND2_UM2 / UM2_PER_MM2,
        sram_mm2=sum(macro.area_mm2 for macro in macros),
        leakage_watts=gates * NAND2_LEAKAGE_WATTS + sram_watts,
        uncounted_units=[unit.name for unit in machine_of(config).plug_ins],
    )


def tops_per_watt(macs: int, joules: float) -> float:
    """A MAC is two operations."""
    return 2 * macs / joules / _OPERATIONS_PER_TERA if joules else 0.0


def logic_nand2(config: Config) -> dict[str, float]:
    """What synthesis would find in each built-in unit, in NAND2 equivalents."""
    weights = fitted()["logic"]
    return {
        unit: sum(weights[unit].get(name, 0) * count for name, count in features.items())
        for unit, features in unit_features(config).items()
    }


def unit_features(config: Config) -> dict[str, Features]:
    """Queues and the transposer, which an FPGA keeps in distributed RAM, are flip-flops here."""
    features = structures.logic(config)
    for unit, queues in structures.queues(config).items():
        features[unit]["queue_bits"] = sum(q.copies * q.bits * q.words for q in queues)
    features["move"]["transposer_bytes"] = config.lanes**2 * config.units.move
    features["weight_memory"]["beat_bytes"] = row_beat_bytes(Memory.WEIGHT, config)
    features["parameter_memory"]["beat_bytes"] = row_beat_bytes(Memory.PARAMETER, config)
    return features
