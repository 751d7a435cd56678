"""The 45 nm process of the estimates, which is that of the energy figures too."""

import json
from functools import cache
from pathlib import Path
from typing import Any

NODE_NM = 45
NAND2_UM2 = 0.798
NAND2_LEAKAGE_WATTS = 17.39e-9
"""Of NAND2_X1 in the Nangate 45 nm Open Cell Library, at the typical corner."""

UM2_PER_MM2 = 1e6

SRAM_SOURCE = f"a model fitted to CACTI 7 at {NODE_NM} nm"
SOURCE = (
    f"Silicon is an estimate at {NODE_NM} nm: gates from a model fitted to Yosys, each with the "
    f"area and leakage of the Nangate library's NAND2, and SRAM from {SRAM_SOURCE}. "
    "It has no wires, clock tree, pads or DRAM interface."
)

FORMAT_VERSION = 1
WEIGHTS_FILE = Path(__file__).with_name("weights.json")


@cache
def fitted() -> dict[str, Any]:
    """What benchmarks/fit_silicon.py found."""
    return dict(json.loads(WEIGHTS_FILE.read_text(encoding="utf-8")))
