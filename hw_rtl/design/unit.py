"""The one signature that the RTL of every unit has, built in or a user's."""

from collections.abc import Iterable, Sequence
from typing import Any

from amaranth import Cat, Module, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from tilewright.accel.codec import header_bits
from tilewright.accel.config import Config
from tilewright.accel.isa import OPCODE_BITS, Instruction
from tilewright.accel.memories import Memory, vector_bytes
from tilewright.accel.units.base import Port, Unit
from tilewright.hw_rtl.design.activations import read_port, write_port
from tilewright.hw_rtl.design.bus_layouts import burst_layout
from tilewright.hw_rtl.design.operands import operand_layout, word_layout
from tilewright.hw_rtl.design.row_memory import row_port


def port_members(config: Config, units: Iterable[Unit]) -> dict[str, Any]:
    """The ports that any of these units has."""
    bus = {"bursts": Out(stream.Signature(burst_layout(config))), "completed": In(1)}
    signatures = {
        Port.INPUTS: read_port(config, vector_bytes(config)),
        Port.OTHERS: read_port(config, config.lanes),
        Port.RESULTS: write_port(config, config.lanes),
        Port.WEIGHTS: row_port(Memory.WEIGHT, config),
        Port.PARAMETERS: row_port(Memory.PARAMETER, config),
        Port.BUS: wiring.Signature(bus),
    }
    wanted = {str(port) for unit in units for port in unit.ports}
    return {str(port): Out(signature) for port, signature in signatures.items() if port in wanted}


class UnitComponent(wiring.Component):
    """A subclass writes `elaborate`. It is made for a list of `units`, since the built-in units on
    the compute pipeline share one component.

    An instruction begins in a cycle in which `start` is high, and only then does `word` hold it.
    It ends in a cycle in which the component raises `retire`. The scratchpad ports are the unit's
    from the cycle after `start` until the cycle after `retire`.
    """

    def __init__(self, config: Config, units: Sequence[Unit]) -> None:
        self.config, self.units = config, units
        self.instructions = [cls for unit in units for cls in unit.instructions]
        super().__init__(
            {
                "start": In(1),
                "word": In(word_layout(config, units)),
                "ready": Out(1, init=1),  # of a unit on the bus: it can take another instruction
                "retire": Out(1),
                "stepping": Out(1),  # counted by the register `compute_steps`
            }
            | port_members(config, units)
        )

    def hold(self, m: Module, cls: type[Instruction]) -> Any:
        """A register with the `opcode` and, by name, the fields of `cls`, from the cycle after each
        `start`. For fields that several instructions share, give their base class."""
        fields = operand_layout(cls, self.config).members
        op = Signal(data.StructLayout({"opcode": OPCODE_BITS, **fields}), name="op")
        with m.If(self.start):
            operands = self.word.as_value()[header_bits(self.config) :]
            m.d.sync += op.eq(Cat(self.word.opcode, operands))
        return op
