"""The Verilog that people read: the top module and the RAMs, ahead of the generated logic."""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from amaranth import Shape
from amaranth.lib.wiring import In, Signature

from tilewright.accel.config import Config
from tilewright.accel.machine import machine_of
from tilewright.accel.source_templates import source_templates
from tilewright.accel.timing import BURST_BEATS
from tilewright.hw_rtl.design import axi
from tilewright.hw_rtl.design.scratchpad_ram import RamModule
from tilewright.hw_rtl.design.top import CAUSE_BITS
from tilewright.hw_rtl.names import LOGIC_MODULE, TOP_MODULE


class AxiPort(NamedTuple):
    name: str
    bits: int
    input: bool


def axi_ports(config: Config) -> dict[str, list[AxiPort]]:
    """The signals of each interface, by the prefix of their names."""

    def ports_of(signature: Signature) -> list[AxiPort]:
        return [
            AxiPort(name, Shape.cast(port.shape).width, port.flow == In)
            for name, port in signature.members.items()
        ]

    return {
        "m_axi": ports_of(axi.memory_master(config.dram.bytes_per_cycle)),
        "s_axil": ports_of(axi.control_slave()),
    }


def wrapped(logic: str, rams: Mapping[str, RamModule], config: Config) -> str:
    """The whole of the design's file. `logic` is the Verilog that Yosys wrote."""
    template = source_templates(Path(__file__).parent).get_template("wrapper.v.j2")
    text: str = template.render(
        top=TOP_MODULE,
        logic_module=LOGIC_MODULE,
        logic=logic,
        rams=dict(sorted(rams.items())),
        ports=axi_ports(config),
        config=config,
        machine=machine_of(config),
        cause_bits=CAUSE_BITS,
        burst_beats=BURST_BEATS,
        address_bits=axi.DRAM_ADDRESS_BITS,
        cache=axi.MODIFIABLE_NON_BUFFERABLE,
    )
    return text
