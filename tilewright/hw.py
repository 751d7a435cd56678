"""Adding hardware: a unit's instructions, semantics, timing and RTL, as users see them."""

from tilewright.accel.isa import IllegalInstruction
from tilewright.accel.registration import register_unit, unregister_unit
from tilewright.accel.state import reads, writes
from tilewright.accel.units.base import Unit, Work
from tilewright.hardware.unit_check import check_unit
from tilewright.hw_rtl.design.activations import READ_LATENCY
from tilewright.hw_rtl.design.nest import Walk
from tilewright.hw_rtl.design.signals import delayed
from tilewright.hw_rtl.design.unit import UnitComponent

__all__ = [
    "READ_LATENCY",
    "IllegalInstruction",
    "Unit",
    "UnitComponent",
    "Walk",
    "Work",
    "check_unit",
    "delayed",
    "reads",
    "register_unit",
    "unregister_unit",
    "writes",
]
