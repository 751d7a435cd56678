"""The large memories, which the Verilog has as modules that can be swapped for macros."""

from typing import Any, NamedTuple

from amaranth import ClockSignal, Instance
from amaranth.lib.memory import Memory as Ram

from tilewright.hw_rtl.names import TOP_MODULE


class ScratchpadRam(Ram):
    """Give it one synchronous read port and one write port. Those of a `role` have one shape."""

    def __init__(self, role: str, *, bits: int, words: int) -> None:
        super().__init__(shape=bits, depth=words, init=[])
        self.role = role


class RamModule(NamedTuple):
    words: int
    bits: int
    address_bits: int
    write_enables: int


class RamsAsModules:
    """An Amaranth platform under which each `ScratchpadRam` is an instance of its role's module.
    Whoever writes the Verilog defines the `modules`, which are by role."""

    def __init__(self) -> None:
        self.modules: dict[str, RamModule] = {}

    def get_memory(self, ram: Ram) -> Any:
        if not isinstance(ram, ScratchpadRam):
            return ram.elaborate(None)
        (read,), (write,) = ram.read_ports, ram.write_ports
        module = RamModule(ram.depth, len(read.data), len(read.addr), len(write.en))
        assert self.modules.setdefault(ram.role, module) == module
        return Instance(
            f"{TOP_MODULE}_{ram.role}_ram",
            i_clk=ClockSignal(),
            i_write_enable=write.en,
            i_write_address=write.addr,
            i_write_data=write.data,
            i_read_enable=read.en,
            i_read_address=read.addr,
            o_read_data=read.data,
        )
