"""The names of modules, which the design and the tools that read its netlist must agree on."""

from tilewright.accel.units.base import Unit

TOP_MODULE = "tilewright"
LOGIC_MODULE = f"{TOP_MODULE}_logic"
"""In the Verilog, what the top module wraps."""


def submodule_name(unit: Unit) -> str:
    """Inside its engine. Units that share a component go by the first of them."""
    return f"{unit.name}_unit"
