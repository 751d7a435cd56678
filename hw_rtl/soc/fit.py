"""Whether an accelerator fits its board's FPGA, beside the rest of the system."""

from tilewright.accel.boards import Board
from tilewright.accel.config import Config
from tilewright.accel.errors import TilewrightError
from tilewright.hw_rtl.synthesis import area_model
from tilewright.hw_rtl.synthesis.parts import PARTS, RESOURCE_NAMES, Resources, total
from tilewright.hw_rtl.synthesis.yosys import Progress, synthesize

AROUND_THE_ACCELERATOR = Resources(luts=10_300, ffs=5_000, dsps=4, brams=26)
"""VexRiscv, LiteDRAM, the ports, the ROM and the rest, by Yosys for `ecpix5`, which takes most."""

_DOUBT = {
    "ecp5": {"luts": 0.15, "ffs": 0.15, "dsps": 0.03, "brams": 0.03},
    "xc7": {"luts": 0.3, "ffs": 0.15, "dsps": 0.3, "brams": 0.15},
}
"""An estimate that is within this share of a part's capacity is settled by synthesis."""
_LUTS_PER_LUT4 = {"ecp5": 1, "xc7": 0.55}
"""The area model is of the ECP5, whose LUTs have four inputs."""

_KEYS = {
    "luts": "lower vector.lanes, gemm.block_in or gemm.block_out, or leave out some `units.*`",
    "ffs": "lower vector.lanes, gemm.block_in, gemm.block_out or `queues.*`",
    "dsps": "lower gemm.block_in, gemm.block_out, vector.lanes or fpga.array_dsps",
    "brams": "lower sram.activation_kib, sram.weight_kib, sram.accumulator_kib or "
    "sram.parameter_kib",
}


def check_fit(board: Board, config: Config, progress: Progress | None = None) -> None:
    """By the area model, which is instant, unless that is too close to call."""
    part = PARTS[board.part]
    estimate = total([*area_model.estimate(config).values(), AROUND_THE_ACCELERATOR])
    estimate = estimate._replace(luts=round(estimate.luts * _LUTS_PER_LUT4[part.family]))
    margins = [
        (used / room - 1) / _DOUBT[part.family][name]
        for name, used, room in zip(Resources._fields, estimate, part.capacity, strict=True)
    ]
    if abs(max(margins)) > 1:
        check_resources(board, estimate, "an estimated ")
    else:
        accelerator = synthesize(config, part.family, progress=progress).total
        check_resources(board, total([accelerator, AROUND_THE_ACCELERATOR]))


def check_resources(board: Board, used: Resources, how_known: str = "") -> None:
    """`used` is by the whole system."""
    part = PARTS[board.part]
    lines = [
        f"It needs {how_known}{needed:,} {RESOURCE_NAMES[name]} of {room:,}: {_KEYS[name]}."
        for name, needed, room in zip(Resources._fields, used, part.capacity, strict=True)
        if needed > room
    ]
    if lines:
        heading = f"the system does not fit {board.name}, whose FPGA is the {part.name}."
        raise TilewrightError("\n".join([heading, *lines]))
