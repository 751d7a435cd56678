"""The activation scratchpad.

Each bank is a range of addresses with one read and one write port, built from a memory of even
rows and a memory of odd rows, so that a vector at any alignment is one access. Nothing arbitrates:
a legal program never has two readers, or two writers, in one bank. That is judged by the bytes
that instructions name, so a port enables only memories that hold a byte of its mask.
"""

from typing import Any, NamedTuple

from amaranth import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import ceil_log2, exact_log2

from tilewright.accel.config import Config
from tilewright.accel.machine import machine_of
from tilewright.accel.memories import Memory, bank_bytes, bank_row_bytes, row_count, vector_bytes
from tilewright.accel.units.base import Port
from tilewright.hw_rtl.design.scratchpad_ram import ScratchpadRam
from tilewright.hw_rtl.design.signals import (
    PICKED_AT_ONCE,
    bytes_from,
    bytes_of,
    first_of,
    history,
    named,
    pick,
    registered,
    stages,
)

READ_LATENCY = 4


def address_bits(config: Config) -> int:
    return (row_count(Memory.ACTIVATION, config) - 1).bit_length()


def read_port(config: Config, size: int) -> wiring.Signature:
    """`data` and `data_mask` follow `READ_LATENCY` cycles later. Masked-out bytes are undefined."""
    return wiring.Signature(
        {
            "address": Out(address_bits(config)),
            "mask": Out(size),
            "data": In(8 * size),
            "data_mask": In(size),
        }
    )


def write_port(config: Config, size: int) -> wiring.Signature:
    """A read in any later cycle sees the bytes."""
    return wiring.Signature(
        {"address": Out(address_bits(config)), "mask": Out(size), "data": Out(8 * size)}
    )


def port_name(engine: str, port: Port) -> str:
    return f"{engine}_{port}"


class _Half(NamedTuple):
    """The part of an access that falls in an even row, or in an odd one; a cycle later."""

    bank: Value
    row: Value
    selects: Value
    """A bit for each bank. None is set unless this half holds a byte of the mask."""


class Activations(wiring.Component):
    def __init__(self, config: Config) -> None:
        bus_bytes = config.dram.bytes_per_cycle
        self._row_bytes = bank_row_bytes(config)
        self._rows = bank_bytes(config) // (2 * self._row_bytes)
        self._banks = config.sram.activation_banks
        self._writers = {"load": In(write_port(config, bus_bytes))}
        self._readers = {"store": In(read_port(config, bus_bytes))}
        for unit in machine_of(config).units:
            if Port.RESULTS in unit.ports:
                port = write_port(config, config.lanes)
                self._writers[port_name(unit.engine, Port.RESULTS)] = In(port)
            if Port.INPUTS in unit.ports:
                port = read_port(config, vector_bytes(config))
                self._readers[port_name(unit.engine, Port.INPUTS)] = In(port)
            if Port.OTHERS in unit.ports:
                port = read_port(config, config.lanes)
                self._readers[port_name(unit.engine, Port.OTHERS)] = In(port)
        super().__init__(self._writers | self._readers)

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        halves = {name: self._split(m, name) for name in self.signature.members}
        aligned = [self._align(m, name) for name in self._writers]
        outputs: list[list[Value]] = [[], []]
        for bank in range(self._banks):
            # A bank has one writer at a time, so its two memories can share their data.
            in_bank = [
                Cat(half.selects[bank] for half in halves[name]).any() for name in self._writers
            ]
            data = named(m, first_of(in_bank, [word for word, _ in aligned]), f"bank_{bank}_data")
            for parity, half in enumerate(("even", "odd")):
                ram = ScratchpadRam(Memory.ACTIVATION, bits=8 * self._row_bytes, words=self._rows)
                m.submodules[f"bank_{bank}_{half}"] = ram
                read, write = ram.read_port(), ram.write_port(granularity=8)
                writers = [halves[name][parity] for name in self._writers]
                readers = [halves[name][parity] for name in self._readers]
                writing = [writer.selects[bank] for writer in writers]
                reading = [reader.selects[bank] for reader in readers]
                m.d.comb += [
                    write.addr.eq(first_of(writing, [writer.row for writer in writers])),
                    write.data.eq(data),
                    write.en.eq(first_of(writing, [*(masks[parity] for _, masks in aligned), 0])),
                    read.addr.eq(first_of(reading, [reader.row for reader in readers])),
                    read.en.eq(Cat(reading).any()),
                ]
                outputs[parity].append(read.data)
        for name in self._readers:
            self._gather(m, name, halves[name], outputs)
        return m

    def _split(self, m: Module, name: str) -> list[_Half]:
        port, size = getattr(self, name), self._row_bytes
        offset, row = port.address[: exact_log2(size)], port.address[exact_log2(size) :]
        in_first_row = named(m, (~Const(0, size) >> offset)[: len(port.mask)], f"{name}_first")
        uses_first, uses_second = (
            (port.mask & in_first_row).any(),
            (port.mask & ~in_first_row).any(),
        )
        halves = []
        for parity, half in enumerate(("even", "odd")):
            prefix = f"{name}_{half}"
            pair = row[1:] if parity else (row + 1)[1 : len(row)]
            bank, bank_row = self._locate(m, pair, prefix)
            used = Mux(row[0] == parity, uses_first, uses_second)
            selects = Signal(self._banks, name=f"{prefix}_selects")
            m.d.sync += selects.eq(Cat(used & (bank == n) for n in range(self._banks)))
            bank, bank_row = (registered(m, part, f"{prefix}_place") for part in (bank, bank_row))
            halves.append(_Half(bank, bank_row, selects))
        return halves

    def _locate(self, m: Module, pair: Value, prefix: str) -> tuple[Value, Value]:
        """The bank of a pair of rows, and its row there."""
        row_bits = ceil_log2(self._rows)
        if self._rows == 1 << row_bits:
            return pair[row_bits:], pair[:row_bits]
        banks = range(self._banks)
        is_within = [pair < (bank + 1) * self._rows for bank in banks]
        start = first_of(is_within, [bank * self._rows for bank in banks])
        return (
            named(m, first_of(is_within, banks), f"{prefix}_bank"),
            named(m, (pair - start)[:row_bits], f"{prefix}_row"),
        )

    def _in_odd_row(self, m: Module, address: Value, name: str) -> Value:
        """For each column, whether the access has that byte in its odd row. Those to the left of
        its first byte are in the row after that byte's."""
        size = self._row_bytes
        in_first_row = (~Const(0, size) << address[: exact_log2(size)])[:size]
        is_first_odd = address[exact_log2(size)]
        return named(m, Mux(is_first_odd, in_first_row, ~in_first_row), f"{name}_in_odd_row")

    def _align(self, m: Module, name: str) -> tuple[Value, list[Value]]:
        """Write data with each byte in its column, which both rows take; and each row's mask."""
        port, size = getattr(self, name), self._row_bytes
        back = (-port.address)[: exact_log2(size)]
        word, mask = (
            bytes_from(m, Cat(items, Const(0, bits * size - len(items))), back, size, bits)
            for items, bits in ((port.data, 8), (port.mask, 1))
        )
        is_odd = self._in_odd_row(m, port.address, name)
        masks = [registered(m, mask & rows, f"{name}_enables") for rows in (~is_odd, is_odd)]
        return registered(m, word, f"{name}_aligned"), masks

    def _gather(self, m: Module, name: str, halves: list[_Half], banks: list[list[Value]]) -> None:
        """Chooses a word of each four banks as they answer. A cycle later, it chooses each column's
        byte among those, and rotates the columns."""
        port, size = getattr(self, name), self._row_bytes
        groups = range(0, self._banks, PICKED_AT_ONCE)
        words, group_of = [], []
        for parity, half in enumerate(halves):
            bank = registered(m, half.bank, f"{name}_bank_{parity}")
            for first in groups:
                word = pick(banks[parity][first : first + PICKED_AT_ONCE], bank)
                words.append(bytes_of(registered(m, word, f"{name}_word_{parity}_{first}")))
            group_of.append(bank[exact_log2(PICKED_AT_ONCE) :])
        offset = named(m, port.address[: exact_log2(2 * size)], f"{name}_offset")
        *_, offset, late_offset = history(m, offset, READ_LATENCY - 1, f"{name}_offset")
        columns = []
        for column, is_odd in enumerate(self._in_odd_row(m, offset, name)):
            source = Cat(Mux(is_odd, group_of[1], group_of[0]), is_odd)
            source = registered(m, source, f"{name}_source_{column}")
            columns.append(pick([word[column] for word in words], source))
        vector = bytes_from(m, Cat(columns), late_offset[:-1], len(port.mask))
        m.d.comb += [
            port.data.eq(registered(m, vector, f"{name}_vector")),
            port.data_mask.eq(stages(m, port.mask, READ_LATENCY, f"{name}_mask")[-1]),
        ]
