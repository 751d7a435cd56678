"""What the design would cost as a chip, and how efficient that would be in one run."""

from tilewright.accel.config import Config
from tilewright.hw_rtl.silicon.model import estimate, tops_per_watt
from tilewright.hw_rtl.silicon.technology import NODE_NM, SOURCE
from tilewright.report.model import EnergyEstimate, SiliconEstimate


def estimate_silicon(
    config: Config, macs: int, seconds: float, energy: EnergyEstimate
) -> SiliconEstimate:
    """`seconds` are the accelerator's own, like the energy."""
    chip = estimate(config)
    on_chip_joules = energy.array + energy.vector + energy.sram + chip.leakage_watts * seconds
    return SiliconEstimate(
        **chip._asdict(),
        area_mm2=chip.area_mm2,
        tops_per_watt=tops_per_watt(macs, on_chip_joules + energy.dram),
        on_chip_tops_per_watt=tops_per_watt(macs, on_chip_joules),
        node_nm=NODE_NM,
        source=SOURCE,
    )
