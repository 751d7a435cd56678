"""The line buffers, with which the array convolves each channel at one read for each input."""

from dataclasses import replace
from typing import Any

from tilewright.accel.config import Config
from tilewright.accel.isa import IllegalInstruction, Scan
from tilewright.accel.state import Access, State
from tilewright.accel.timing import LINE_COLUMNS, Pace, scan_steps, scanned_lines
from tilewright.accel.units.array import (
    ArrayUnit,
    check_taps,
    convolve_each_channel,
    weight_accesses,
)
from tilewright.accel.units.base import Work
from tilewright.accel.units.epilogue import with_epilogue
from tilewright.accel.units.windowed import WindowedUnit, channel_blocks, window_work

LEAST_COLUMNS = 2
"""A column is read from its buffer a cycle before it is needed, and so after it was written."""


class LineBufferUnit(WindowedUnit):
    name = "line_buffers"
    instructions = (Scan,)
    ports = ArrayUnit.ports

    def accesses(self, op: Any, config: Config) -> list[Access]:
        check_taps(op, config)
        _check_scan(op, config)
        return [*super().accesses(_with_all_padding(op), config), *weight_accesses(op, 1, config)]

    def execute(self, op: Scan, state: State) -> None:
        convolve_each_channel(_with_all_padding(op), state, tap_rows=(op.kernel_width, 1))

    def own_steps(self, op: Scan, config: Config) -> int:
        return int(scan_steps(config, op.result, *_paces(op), op.channels))

    def work(self, op: Scan, config: Config) -> Work:
        (down, across), blocks = _paces(op), channel_blocks(op, config)
        vectors, positions = blocks * down.inputs * across.inputs, op.height * op.width
        input_bytes = vectors * config.gemm.block_out
        work = window_work(op, config, self.steps(op, config), input_bytes, blocks * positions)
        macs = positions * op.channels * op.kernel_height * op.kernel_width
        work = work._replace(macs=macs, array_steps=vectors, array_waste="depthwise")
        return with_epilogue(work, op)


def _paces(op: Scan) -> tuple[Pace, Pace]:
    return Pace(op.height, op.first_height, op.y_advance), Pace(
        op.width, op.first_width, op.advance
    )


def _with_all_padding(op: Scan) -> Scan:
    """With the lines and columns that it does not read counted in `top` and `left`."""
    top = op.top + (op.kernel_height - op.first_height) * op.ky_stride
    left = op.left + (op.kernel_width - op.first_width) * op.kx_stride
    return op if (top, left) == (op.top, op.left) else replace(op, top=top, left=left)


def _check_scan(op: Scan, config: Config) -> None:
    down, across = _paces(op)
    if op.kernel_height > (most := scanned_lines(config)):
        raise IllegalInstruction(f"the kernel has {op.kernel_height} lines and at most {most} fit")
    if not LEAST_COLUMNS <= across.inputs <= LINE_COLUMNS:
        raise IllegalInstruction(
            f"a line has {across.inputs} columns, and needs {LEAST_COLUMNS} to {LINE_COLUMNS}"
        )
    for pace, taps, stride, tap_stride in (
        (down, op.kernel_height, op.y_stride, op.ky_stride),
        (across, op.kernel_width, op.x_stride, op.kx_stride),
    ):
        if pace.first > taps:
            raise IllegalInstruction(f"its first window reads {pace.first} of {taps} taps")
        if pace.results > 1 and stride != pace.advance * tap_stride:
            raise IllegalInstruction(f"the strides do not advance the window by {pace.advance}")
