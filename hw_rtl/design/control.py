"""The AXI4-Lite slave: the registers, and the state of the current run."""

from typing import Any

from amaranth import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from tilewright.accel.config import Config
from tilewright.accel.isa import ISA_VERSION
from tilewright.accel.machine import machine_of
from tilewright.hw_rtl.design import axi
from tilewright.hw_rtl.design.counters import readings_signature
from tilewright.hw_rtl.design.signals import registered
from tilewright.hw_rtl.registers import (
    DRAM_BASE_ALIGNMENT,
    ENTRY_ALIGNMENT,
    FAULT_BITS,
    FAULT_SHIFT,
    IDENTITY,
    REGISTER_BITS,
    Control,
    Fault,
    Status,
    register_map,
)

_WORD_BITS: int = exact_log2(REGISTER_BITS // 8)


class ControlPort(wiring.Component):
    """An address that holds no register reads as zero and ignores writes."""

    def __init__(self, config: Config) -> None:
        self._machine = machine_of(config)
        self._registers = register_map(self._machine.engines)
        super().__init__(
            {
                "axil": Out(axi.control_slave()),
                "readings": In(readings_signature(config)),
                "finished": In(1),
                "fault": In(FAULT_BITS),
                "dram_base": Out(REGISTER_BITS),
                "entry": Out(REGISTER_BITS),
                "start": Out(1),
                "busy": Out(1),
                "aborting": Out(1),
                "irq": Out(1),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        command, interrupt_enable = Signal(len(Control)), Signal()
        self._serve_writes(m, command, interrupt_enable)

        done, fault = Signal(), Signal(FAULT_BITS)
        clears, error = (command & Control.CLEAR).any(), fault != Fault.NONE
        m.d.comb += [
            self.start.eq((command & Control.START).any() & ~self.busy & (clears | ~error)),
            self.irq.eq(interrupt_enable & (done | error)),
        ]
        m.d.sync += self.aborting.eq(self.busy & (self.aborting | (command & Control.ABORT).any()))
        with m.If(self.busy & self.finished):
            m.d.sync += [self.busy.eq(0), done.eq(self.fault == Fault.NONE), fault.eq(self.fault)]
        with m.Elif(clears | self.start):
            m.d.sync += [self.busy.eq(self.busy | self.start), done.eq(0), fault.eq(Fault.NONE)]

        flags = {Status.BUSY: self.busy, Status.DONE: done, Status.ERROR: error}
        status = Signal(REGISTER_BITS)
        m.d.comb += [status[exact_log2(flag)].eq(value) for flag, value in flags.items()]
        m.d.comb += status[FAULT_SHIFT:].eq(fault)
        self._serve_reads(
            m,
            {name: getattr(self.readings, name) for name in self.readings.signature.members}
            | {
                "interrupt_enable": interrupt_enable,
                "dram_base": self.dram_base,
                "entry": self.entry,
                "status": status,
                "identity": Const(IDENTITY),
                "isa_version": Const(ISA_VERSION),
                "fingerprint": Const(self._machine.fingerprint_word),
            },
        )
        return m

    def _serve_writes(self, m: Module, command: Signal, interrupt_enable: Signal) -> None:
        port = self.axil
        # Address and data are taken together, in the cycle after both are offered.
        m.d.sync += port.awready.eq(port.awvalid & port.wvalid & ~port.awready & ~port.bvalid)
        m.d.sync += port.bvalid.eq(port.awready | port.bvalid & ~port.bready)
        m.d.comb += port.wready.eq(port.awready)

        def merged(old: Value) -> Value:
            """Bytes without a strobe keep their value."""
            return Cat(
                Mux(strobe, port.wdata.word_select(byte, 8), old.word_select(byte, 8))
                for byte, strobe in enumerate(port.wstrb)
            )

        with m.If(port.awready), m.Switch(port.awaddr[_WORD_BITS:]):
            with m.Case(self._index("control")), m.If(port.wstrb[0]):
                m.d.comb += command.eq(port.wdata)
            with m.Case(self._index("interrupt_enable")), m.If(port.wstrb[0]):
                m.d.sync += interrupt_enable.eq(port.wdata)
            for name, alignment in (("dram_base", DRAM_BASE_ALIGNMENT), ("entry", ENTRY_ALIGNMENT)):
                with m.Case(self._index(name)), m.If(~self.busy):
                    register = getattr(self, name)
                    m.d.sync += register.eq(merged(register) & -alignment)

    def _serve_reads(self, m: Module, values: dict[str, Value]) -> None:
        port = self.axil
        is_asked = Signal()
        m.d.comb += port.arready.eq(~is_asked & ~port.rvalid)
        m.d.sync += [
            is_asked.eq(port.arvalid & port.arready),
            port.rvalid.eq(is_asked | port.rvalid & ~port.rready),
        ]
        index = registered(m, port.araddr[_WORD_BITS:], "read_index")
        with m.If(is_asked):
            m.d.sync += port.rdata.eq(0)
            with m.Switch(index):
                for name, value in values.items():
                    with m.Case(self._index(name)):
                        m.d.sync += port.rdata.eq(value)

    def _index(self, name: str) -> int:
        return self._registers[name].offset >> _WORD_BITS
