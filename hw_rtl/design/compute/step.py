"""What travels down the compute pipeline beside the data, and the stage that each unit is at."""

from amaranth.lib import data

from tilewright.accel.config import Config
from tilewright.accel.isa import PLACE
from tilewright.accel.memories import Memory, row_count
from tilewright.hw_rtl.design.activations import READ_LATENCY
from tilewright.hw_rtl.design.compute.alu_fields import alu_step_layout

# A step is at stage 0 while it addresses the activation scratchpad.
INPUT_STAGE = READ_LATENCY
OPERAND_STAGE = INPUT_STAGE + 1
ACCUMULATE_STAGE = OPERAND_STAGE + 3


def step_layout(config: Config) -> data.StructLayout:
    return data.StructLayout(
        {
            "valid": 1,  # it brings a term for the accumulators
            "fills_table": 1,  # instead of `valid`: it reads one entry of a lookup table
            "opens": 1,  # the first read for a block of results
            "closes": 1,  # the last
            "final": 1,  # the instruction's last
            "repeats": 1,  # it reads one element, for all lanes
            "channels": range(config.gemm.block_out + 1),
            "output": PLACE.bits(config),
            "tile": range(row_count(Memory.WEIGHT, config)),
            "parameters": range(row_count(Memory.PARAMETER, config)),
            "accumulator": range(row_count(Memory.ACCUMULATOR, config)),
            "alu": alu_step_layout(config),
        }
    )
