"""A PHY and its DRAM for simulation, with the real PHY's latencies.

LiteDRAM's own model keeps the contents in the Verilog, where they cannot be loaded at run time.
This one keeps only the open rows, and asks its pins for words by their addresses.
"""

from functools import reduce
from operator import or_
from typing import Any

from litedram.phy.dfi import Interface
from litedram.phy.model import DFIPhaseModel
from litex.build.generic_platform import Pins, Subsignal
from litex.gen import LiteXModule
from migen import Array, Cat, If, Signal, log2_int


def memory_pins(settings: Any) -> list[Any]:
    word_bits = settings.dfi_databits * settings.nphases
    bits = {"read": 1, "read_address": 32, "read_data": word_bits}
    bits |= {"write": 1, "write_address": 32, "write_data": word_bits, "write_mask": word_bits // 8}
    return [Subsignal(name, Pins(width)) for name, width in bits.items()]


class PhyModel(LiteXModule):
    def __init__(self, chip: Any, settings: Any, pins: Any) -> None:
        geometry, self.settings = chip.geom_settings, settings
        self.dfi = Interface(
            geometry.addressbits,
            geometry.bankbits,
            settings.nranks,
            settings.dfi_databits,
            settings.nphases,
        )
        phases = [DFIPhaseModel(self.dfi, number) for number in range(settings.nphases)]
        self.submodules += phases
        open_rows = Array(Signal(geometry.rowbits) for _ in range(chip.nbanks))
        address, word_columns = Signal(32), len(pins.read_data) // settings.databits
        for phase in phases:
            column = phase.address[log2_int(word_columns) : geometry.colbits]
            place = Cat(column, phase.bank, open_rows[phase.bank])
            self.sync += If(phase.activate, open_rows[phase.bank].eq(phase.address))
            self.comb += If(phase.read | phase.write, address.eq(place))
        reads = reduce(or_, (phase.read for phase in phases))
        writes = reduce(or_, (phase.write for phase in phases))
        has_data = self._delayed(reads, settings.read_latency)
        self.comb += [
            pins.read.eq(reads),
            pins.read_address.eq(address),
            Cat(*(p.rddata for p in phases)).eq(
                self._delayed(pins.read_data, settings.read_latency)
            ),
            *(phase.rddata_valid.eq(has_data) for phase in phases),
            pins.write.eq(self._delayed(writes, settings.write_latency)),
            pins.write_address.eq(self._delayed(address, settings.write_latency)),
            pins.write_data.eq(Cat(*(phase.wrdata for phase in phases))),
            pins.write_mask.eq(Cat(*(phase.wrdata_mask for phase in phases))),
        ]

    def _delayed(self, value: Any, cycles: int) -> Any:
        for _ in range(cycles):
            earlier, value = value, Signal(len(value))
            self.sync += value.eq(earlier)
        return value
