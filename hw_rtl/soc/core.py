"""The accelerator as a LiteX core."""

import os
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

from litex.gen import LiteXModule
from litex.soc.integration.soc import SoCRegion
from litex.soc.interconnect import axi
from litex.soc.interconnect.csr import CSRStatus
from litex.soc.interconnect.csr_eventmanager import EventManager, EventSourceLevel
from migen import ClockSignal, If, Instance, ResetSignal, Signal

from tilewright.accel.config import Config
from tilewright.accel.errors import TilewrightError
from tilewright.hw_rtl import registers
from tilewright.hw_rtl.names import TOP_MODULE
from tilewright.hw_rtl.netlist import design_key, verilog_file
from tilewright.hw_rtl.soc.dram_port import DramPort
from tilewright.hw_rtl.wrapper import axi_ports

_NAME = "tilewright"
_DESIGNS: WeakKeyDictionary[Any, str] = WeakKeyDictionary()
"""By platform. Every design has the same names for its Verilog modules."""


class Accelerator(LiteXModule):
    """It has an AXI4 master `memory`, an AXI4-Lite slave `control`, and a level `irq`."""

    def __init__(self, platform: Any, config: Config | str | os.PathLike[str]) -> None:
        config = config if isinstance(config, Config) else Config.load(config)
        if _DESIGNS.setdefault(platform, design_key(config)) != design_key(config):
            raise TilewrightError("the accelerators of one FPGA must all have one design")
        self.memory = axi.AXIInterface(data_width=8 * config.dram.bytes_per_cycle, address_width=32)
        self.control = axi.AXILiteInterface(data_width=registers.REGISTER_BITS, address_width=32)
        self.irq = Signal()
        self.cycles = CSRStatus(32, name="cycles", description="Of all programs so far. It wraps.")
        self.ev = EventManager()
        self.ev.finished = EventSourceLevel(name="finished", description="A program has ended.")
        self.ev.finalize()
        self.comb += self.ev.finished.trigger.eq(self.irq)
        self._platform, self._config = platform, config

        busy, was_busy = Signal(), Signal()
        ports = {"i_clk": ClockSignal(), "i_rst": ResetSignal(), "o_irq": self.irq}
        for prefix, interface in (("m_axi", self.memory), ("s_axil", self.control)):
            for port in axi_ports(config)[prefix]:
                letters = 2 if port.name.startswith("a") else 1
                signal = getattr(getattr(interface, port.name[:letters]), port.name[letters:])
                ports[f"{'i' if port.input else 'o'}_{prefix}_{port.name}"] = signal[: port.bits]
        self.specials += Instance(TOP_MODULE, o_trace_busy=busy, **ports)
        # A program is busy from its cycle 0 to its last, which is one more than it counts.
        self.sync += [
            was_busy.eq(busy),
            If(busy & was_busy, self.cycles.status.eq(self.cycles.status + 1)),
        ]

    def do_finalize(self) -> None:
        """The Verilog goes beside LiteX's own, so that the build outlives Tilewright's cache."""
        source = verilog_file(self._config)
        if folder := self._platform.output_dir:
            copy = Path(folder, "gateware", f"{TOP_MODULE}.v")
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.write_bytes(source.read_bytes())
            source = copy
        self._platform.add_source(str(source))


def add_accelerator(soc: Any, config: Config | str | os.PathLike[str]) -> Accelerator:
    """Give an SoC an accelerator with a LiteDRAM port of its own. Its registers are the region
    `tilewright`, which is TILEWRIGHT_BASE in the generated mem.h."""
    if not hasattr(soc, "sdram") or "main_ram" not in soc.bus.regions:
        raise TilewrightError(
            "the SoC has no LiteDRAM. Call add_sdram first, or connect an Accelerator's `memory` "
            "to another AXI4 memory."
        )
    accelerator = Accelerator(soc.platform, config)
    soc.add_module(name=_NAME, module=accelerator)
    native, dram = soc.sdram.crossbar.get_port(), soc.bus.regions["main_ram"]
    outstanding = accelerator._config.dram.outstanding_bursts
    accelerator.port = DramPort(accelerator.memory, native, dram, outstanding)
    window = SoCRegion(soc.mem_map.get(_NAME), size=1 << registers.ADDRESS_BITS, cached=False)
    soc.bus.add_slave(_NAME, accelerator.control, window)
    if soc.irq.enabled:
        soc.irq.add(_NAME, use_loc_if_exists=True)
    return accelerator
