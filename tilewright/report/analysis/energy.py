"""Energy as access counts times the configuration's costs. Leakage and clocks are left out."""

import math
from collections.abc import Sequence

from tilewright.accel.config import Config
from tilewright.accel.memories import capacity_bytes
from tilewright.accel.units.base import Work
from tilewright.report.analysis.traffic import Traffic
from tilewright.report.model import EnergyEstimate

_REFERENCE_SRAM_BYTES = 8 * 1024
_JOULES_PER_PICOJOULE = 1e-12


def estimate_energy(work: Sequence[Work], traffic: Traffic, config: Config) -> EnergyEstimate:
    costs = config.energy
    # Wires grow with the side of a memory, and they take most of an access's energy.
    scaled_bytes = sum(
        count * math.sqrt(capacity_bytes(memory, config) / _REFERENCE_SRAM_BYTES)
        for memory, count in (traffic.sram_read + traffic.sram_write).items()
    )
    return EnergyEstimate(
        array=sum(done.macs for done in work) * costs.mac_pj * _JOULES_PER_PICOJOULE,
        vector=sum(done.rescales for done in work) * costs.vector_pj * _JOULES_PER_PICOJOULE,
        sram=scaled_bytes * costs.sram_pj_per_byte * _JOULES_PER_PICOJOULE,
        dram=traffic.dram * costs.dram_pj_per_byte * _JOULES_PER_PICOJOULE,
    )
