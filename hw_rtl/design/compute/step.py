"""What travels down the compute pipeline beside the data, and the stage that each unit is at."""

from typing import Any

from amaranth import Module, Mux, Signal, Value
from amaranth.lib import data

from tilewright.accel.config import Config
from tilewright.accel.isa import PLACE
from tilewright.accel.memories import Memory, row_count
from tilewright.hw_rtl.design.activations import READ_LATENCY
from tilewright.hw_rtl.design.compute.alu_fields import alu_step_layout
from tilewright.hw_rtl.design.signals import delayed, history

# A step is at stage 0 while it addresses the activation scratchpad.
INPUT_STAGE = READ_LATENCY
CENTRED_STAGE = INPUT_STAGE + 1
TERM_STAGE = CENTRED_STAGE + 3
"""The array, the vector lanes and the ALU have their terms ready for a register."""

_STROBES = ("valid", "fills_table", "closes")
"""The fields that make something happen. The others need no reset."""


def step_layout(config: Config) -> data.StructLayout:
    return data.StructLayout(
        {
            "valid": 1,  # it brings a term for the accumulators
            "fills_table": 1,  # instead of `valid`: it reads some entries of a lookup table
            "loads_tile": 1,  # with `valid` or without: a pass of the systolic array begins
            "opens": 1,  # the first read for a block of results
            "closes": 1,  # the last
            "final": 1,  # the instruction's last
            "repeats": 1,  # it reads one element, for all lanes
            "of_other": 1,  # it reads an elementwise instruction's second input
            "opens_line": 1,  # of a scan
            "first_line": 1,
            "channels": range(config.gemm.block_out + 1),
            "output": PLACE.bits(config),
            "other": PLACE.bits(config),  # of an epilogue's second input
            "tile": range(row_count(Memory.WEIGHT, config)),
            "parameters": range(row_count(Memory.PARAMETER, config)),
            "accumulator": range(row_count(Memory.ACCUMULATOR, config)),
            "alu": alu_step_layout(config),
        }
    )


def held_back(m: Module, step: Any, cycles: int, holds: Value, name: str) -> Any:
    """A step as it was some cycles ago, if the instruction `holds` its steps back; or as it is."""
    late = Signal.like(step, name=name)
    for field in step.shape().members:
        own = Value.cast(step[field])
        if field == "alu":  # Its steps never wait, and an old one must not come back.
            earlier: Value = own
        elif field in _STROBES:
            earlier = delayed(m, own & holds, cycles)
        else:
            earlier = history(m, own, cycles, f"{name}_{field}")[-1]
        m.d.comb += Value.cast(late[field]).eq(Mux(holds, earlier, own))
    return late


def turn_layout(config: Config) -> data.StructLayout:
    """One cycle's results, as they enter the requantiser's lanes."""
    return data.StructLayout(
        {
            "valid": 1,
            "final": 1,  # the instruction's last
            "bytes": range(config.lanes + 1),
            "output": PLACE.bits(config),
        }
    )
