"""The load, weights and store units: each turns its instructions into bursts."""

from typing import Any

from amaranth import Module, Value
from amaranth.lib import wiring
from amaranth.utils import exact_log2

from tilewright.accel.isa import End, LoadBiases, LoadPacked, LoadSparse, RowLoad
from tilewright.accel.memories import Memory, row_bytes
from tilewright.accel.sparse_weights import sparse_tile_bytes
from tilewright.accel.units.transfers import row_bus_bytes
from tilewright.accel.units.unpacker import UnpackerUnit, bias_row_bytes, biases_offset
from tilewright.hw_rtl.design.bus_layouts import Target
from tilewright.hw_rtl.design.dma.splitter import Splitter
from tilewright.hw_rtl.design.operands import operand_layout
from tilewright.hw_rtl.design.unit import UnitComponent

_TARGETS = {Memory.WEIGHT: Target.WEIGHT, Memory.PARAMETER: Target.PARAMETER}


class _Mover(UnitComponent):
    """It takes the next instruction once the last burst of this one is granted."""

    def _add_splitter(self, m: Module, beat_sizes: list[int]) -> Any:
        """Returns the job, for the caller to fill in."""
        m.submodules.splitter = splitter = Splitter(self.config, beat_sizes)
        wiring.connect(m, splitter.bursts, wiring.flipped(self.bus.bursts))
        ends = self.start & (self.word.opcode == End.opcode)  # `end` moves nothing.
        m.d.comb += [
            splitter.jobs.valid.eq(self.start & ~ends),
            self.ready.eq(splitter.jobs.ready),
            self.retire.eq(self.bus.completed | ends),
        ]
        return splitter.jobs.payload


class ActivationMover(_Mover):
    """The load unit, and the store unit."""

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        job = self._add_splitter(m, [self.config.dram.bytes_per_cycle])
        (transfer,) = (cls for cls in self.instructions if cls is not End)
        for name in operand_layout(transfer, self.config).members:
            m.d.comb += job[name].eq(self.word[transfer.mnemonic][name])
        m.d.comb += job.target.eq(Target.ACTIVATION)
        return m


class RowMover(_Mover):
    """The weights unit, and the address side of the unpacker."""

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        beat_bytes = {memory: row_bus_bytes(memory, self.config) for memory in _TARGETS}
        job = self._add_splitter(m, list(beat_bytes.values()))
        with m.Switch(self.word.opcode):
            for cls in self.instructions:
                assert issubclass(cls, RowLoad)
                operands = self.word[cls.mnemonic]
                with m.Case(cls.opcode):
                    m.d.comb += [
                        # Set outside the case, these would become an `always @*` of constants
                        # alone, which Verilog simulators never run.
                        job.eq(job.shape().const({"rows": 1, "planes": 1})),
                        job.dram.eq(operands.dram),
                        job.address.eq(operands.row),
                        job.length.eq(self._length(cls, operands)),
                        job.target.eq(_TARGETS[cls.memory]),
                        job.packed.eq(cls in UnpackerUnit.instructions),
                        job.sparse.eq(cls is LoadSparse),
                        job.size.eq(exact_log2(beat_bytes[cls.memory])),
                    ]
        return m

    def _length(self, cls: type[RowLoad], operands: Any) -> Value:
        if cls is LoadPacked:
            return operands.length
        if cls is LoadSparse:
            return _times(operands.rows, sparse_tile_bytes(self.config))
        if cls is LoadBiases:
            return _times(operands.rows, bias_row_bytes(self.config)) + biases_offset(self.config)
        return _times(operands.rows, row_bytes(cls.memory, self.config))


def _times(value: Value, factor: int) -> Value:
    """Shifts and adds, so that synthesis spends no multiplier on it."""
    return sum(value.shift_left(bit) for bit in range(factor.bit_length()) if factor >> bit & 1)
