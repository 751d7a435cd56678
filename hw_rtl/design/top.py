"""The whole accelerator, and the contract between it and a test bench.

There is one clock, `clk`, and a synchronous, active-high `rst`. Every output is a function of
registers alone, so a bench may read the outputs, set the inputs and then give one clock edge.
A transfer happens "in cycle t" if valid and ready are both high before the edge that ends it.

The DRAM that cycle counts assume
    The design offers one address at a time, on AR or on AW. Bursts are INCR, with ID 0, a first
    address that is a multiple of `2**size`, and at most 16 beats. Reads may be narrow: bytes then
    travel on their natural lanes, so returning the whole bus word that holds the address is right.

    - Read and write bursts join one queue, in the order of their addresses. ARREADY and AWREADY
      are high in every cycle that begins with fewer than `dram.outstanding_bursts` in it.
    - Only the burst at the head moves data, one beat a cycle. If its address came in cycle `a`,
      RVALID (or WREADY, for a write) is high from cycle `a + latency` on. WVALID may come before
      that, or after it: the DRAM then waits. With a `dram.standard`, the rules of
      `sim/timing/banks.py` give that cycle instead, from the addresses since the run began.
    - A burst leaves the queue at the end of the cycle of its last beat, so the next burst's first
      beat, and one more address, can come in the cycle after.
    - BVALID is high in the cycle after a write's last beat, and holds up nothing else. RREADY and
      BREADY are always high.

    Any other AXI4 slave gives the same results, in another number of cycles. The design reads up
    to `queues.fetch - 1` words of 64 bytes past `end`, and ignores errors on them.

The trace
    Cycle 0 is the first in which `trace_busy` is high. Bit `e` of `trace_start` and of
    `trace_retire` is high in the cycle in which engine `e` starts or retires an instruction; each
    engine does both in program order. `end` starts and retires in one cycle, which is
    `total_cycles` and the last with `trace_busy` high. Bit `e` of `trace_stall` is high while the
    engine has nothing in flight and starts nothing, and bits `4e` to `4e + 3` of `trace_cause`
    then hold the engine that it waits for, or the number of engines if its queue offers nothing
    yet. Such a cycle belongs to the next instruction that the engine starts; those after its last
    one are in the stall registers, but in no `Trace`. A beat counts as `2**size` bytes.
"""

from typing import Any

from amaranth import Module, ResetInserter
from amaranth.lib import wiring
from amaranth.lib.wiring import Out

from tilewright.accel.config import Config
from tilewright.accel.machine import machine_of
from tilewright.hw_rtl.design import axi
from tilewright.hw_rtl.design.control import ControlPort
from tilewright.hw_rtl.design.core import Core
from tilewright.hw_rtl.design.counters import Counters

CAUSE_BITS = 4


class Accelerator(wiring.Component):
    """Ports: `m_axi_*` to DRAM, `s_axil_*` for the registers, `irq`, and `trace_*`, which may be
    left open. Of a configuration, it depends only on what `Machine.fingerprint` covers, and on
    `lut_multipliers`."""

    def __init__(self, config: Config) -> None:
        self._config = config
        engines = len(machine_of(config).engines)
        memory = axi.memory_master(config.dram.bytes_per_cycle)
        super().__init__(
            {f"m_axi_{name}": member for name, member in memory.members.items()}
            | {f"s_axil_{name}": member for name, member in axi.control_slave().members.items()}
            | {
                "irq": Out(1),
                "trace_busy": Out(1),
                "trace_start": Out(engines),
                "trace_retire": Out(engines),
                "trace_stall": Out(engines),
                "trace_cause": Out(CAUSE_BITS * engines),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        m.submodules.control = control = ControlPort(self._config)
        m.submodules.counters = counters = Counters(self._config)
        core = Core(self._config)
        m.submodules.core = ResetInserter(~control.busy)(core)
        self._expose(m, "m_axi", core.axi)
        self._expose(m, "s_axil", control.axil)
        wiring.connect(m, core.activity, counters.activity)
        wiring.connect(m, counters.readings, control.readings)
        m.d.comb += [
            core.dram_base.eq(control.dram_base),
            core.entry.eq(control.entry),
            core.aborting.eq(control.aborting),
            control.finished.eq(core.finished),
            control.fault.eq(core.fault),
            counters.clear.eq(control.start),
            counters.busy.eq(control.busy),
            counters.finished.eq(core.finished),
            self.irq.eq(control.irq),
            self.trace_busy.eq(control.busy),
        ]
        with m.If(control.busy):
            for engine, status in enumerate(core.activity.engines):
                m.d.comb += [
                    self.trace_start[engine].eq(status.start),
                    self.trace_retire[engine].eq(status.retire),
                    self.trace_stall[engine].eq(status.stall),
                    self.trace_cause.word_select(engine, CAUSE_BITS).eq(status.cause),
                ]
        return m

    def _expose(self, m: Module, prefix: str, port: Any) -> None:
        for name, member in port.signature.members.items():
            inner, outer = getattr(port, name), getattr(self, f"{prefix}_{name}")
            m.d.comb += outer.eq(inner) if member.flow == Out else inner.eq(outer)
