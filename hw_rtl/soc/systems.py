"""A board's SoC in LiteX, for real and with models in place of its pins."""

import copy
import importlib
from typing import Any, NamedTuple

from litedram.core.controller import ControllerSettings
from litex.build.generic_platform import Pins, Subsignal
from litex.build.sim import SimPlatform
from litex.soc.integration.soc import SoCRegion
from litex.soc.integration.soc_core import SoCCore
from litex.soc.interconnect import wishbone
from migen import ClockDomain, Signal

from tilewright.accel.boards import Board, controller_cycles
from tilewright.accel.config import Config
from tilewright.hw_rtl.soc.core import add_accelerator
from tilewright.hw_rtl.soc.dram_port import HostPort
from tilewright.hw_rtl.soc.memory_map import ACCELERATOR_BASE, CSR_PAGES, DRAM_BASE, ROM_BYTES
from tilewright.hw_rtl.soc.phy_model import PhyModel, memory_pins


class _Target(NamedTuple):
    """A module of `litex_boards.targets`, which knows the board's pins, clocks and PHY."""

    module: str
    options: dict[str, str]


_TARGETS = {
    "ulx3s": _Target("radiona_ulx3s", {"device": "LFE5U-85F"}),
    "ecpix5": _Target("lambdaconcept_ecpix5", {"device": "85F"}),
    "arty-a7-100": _Target("digilent_arty", {"variant": "a7-100"}),
}
_CORE_OPTIONS = {"cpu_type": "vexriscv", "cpu_variant": "standard", "timer_uptime": True}
_SERIAL_PINS = [
    Subsignal(f"{side}_{name}", Pins(bits))
    for side in ("source", "sink")
    for name, bits in (("valid", 1), ("ready", 1), ("data", 8))
]


class _System(SoCCore):
    board: Board
    csr_map = CSR_PAGES
    mem_map = SoCCore.mem_map | {"main_ram": DRAM_BASE, "tilewright": ACCELERATOR_BASE}

    def add_sdram(self, name: str, phy: Any, module: Any, **_: Any) -> None:
        """In place of LiteX's level 2 cache, the host gets a port that fills its own lines."""
        self.dram_chip = module
        # LiteDRAM has DDR3's refresh as clocks at full speed, which here would be 8 times too long.
        refresh, clock_mhz = self.board.chip.t_rfc, self.sys_clk_freq / 1e6
        module.timing_settings.tRFC = controller_cycles(refresh, self.board, clock_mhz)
        # Rows stay open until another is wanted, as they do in the simulator's model.
        settings = ControllerSettings(with_auto_precharge=False)
        super().add_sdram(
            name, phy, module, with_soc_interconnect=False, controller_settings=settings
        )
        size_bytes = module.nbanks * module.nrows * module.ncols * phy.settings.databits // 8
        region = SoCRegion(DRAM_BASE, size_bytes, mode="rwx")
        self.host_port = HostPort(self.sdram.crossbar.get_port(), region)
        self.bus.add_slave("main_ram", self.host_port.bus, region)


def host_system(board: Board, clock_mhz: float) -> Any:
    """All but the accelerator. Its ROM holds zeros, in a file that can be replaced."""
    target = _TARGETS[board.name]
    base = importlib.import_module(f"litex_boards.targets.{target.module}").BaseSoC
    system = type("System", (base, _System), {"board": board})
    return system(
        sys_clk_freq=clock_mhz * 1e6,
        integrated_rom_size=ROM_BYTES,
        integrated_rom_init=[0] * (ROM_BYTES // 4),
        **_CORE_OPTIONS,
        **target.options,
    )


def board_system(board: Board, config: Config) -> Any:
    soc = host_system(board, config.clock_mhz)
    add_accelerator(soc, config)
    return soc


def simulated_system(board: Board, config: Config) -> Any:
    """The same core, controller and ports. `simulator.cpp` holds the contents of its ROM and DRAM,
    so that one build serves every model."""
    real = host_system(board, config.clock_mhz)
    settings = copy.copy(real.sdram.controller.settings.phy)
    for name in ("rdphase", "wrphase"):  # Some PHYs have registers for them.
        if isinstance(phase := getattr(settings, name), Signal):
            setattr(settings, name, phase.reset.value)
    pins = [
        *((name, 0, Pins(1)) for name in ("clk", "rst")),
        ("serial", 0, *_SERIAL_PINS),
        ("rom", 0, Subsignal("address", Pins(32)), Subsignal("data", Pins(32))),
        ("dram", 0, *memory_pins(settings)),
    ]
    platform = SimPlatform("sim", pins)
    soc = _System(
        platform, config.clock_mhz * 1e6, cpu_reset_address=0, uart_name="sim", **_CORE_OPTIONS
    )
    soc.board = board
    soc.sram.mem.init = None  # which would be read from a file
    soc.cd_sys = clock = ClockDomain("sys")
    soc.comb += [clock.clk.eq(platform.request("clk")), clock.rst.eq(platform.request("rst"))]
    _add_rom(soc, platform.request("rom"))
    soc.phy = PhyModel(real.dram_chip, settings, platform.request("dram"))
    soc.add_sdram("sdram", soc.phy, real.dram_chip)
    add_accelerator(soc, config)
    return soc


def _add_rom(soc: Any, pins: Any) -> None:
    bus = wishbone.Interface(data_width=32, address_width=32, addressing="word")
    soc.comb += pins.address.eq(bus.adr)
    soc.sync += [bus.dat_r.eq(pins.data), bus.ack.eq(bus.cyc & bus.stb & ~bus.ack)]
    soc.bus.add_slave("rom", bus, SoCRegion(0, ROM_BYTES, mode="rx"))
