"""What can happen to results between the requantiser and the scratchpad: a table, and then an
elementwise operation with a second input."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tilewright.accel.config import Config
from tilewright.accel.fixed_point import rescale
from tilewright.accel.isa import (
    ADD_HEADROOM_BITS,
    Elementwise,
    ElementwiseOp,
    Gemm,
    IllegalInstruction,
    Lookup,
    Rounding,
    Tabled,
)
from tilewright.accel.memories import Memory, bank_bytes
from tilewright.accel.state import Access, State, reads
from tilewright.accel.timing import TABLE_ENTRIES
from tilewright.accel.units.base import Work
from tilewright.accel.units.pipeline import combines, requantize

SUMS = (ElementwiseOp.ADD, ElementwiseOp.SUBTRACT)

FINAL_FIELDS = ("input_zero", "rounding", "output_zero", "low", "high")
"""The fields of `elementwise` that a gemm has for itself too. Its epilogue's have a prefix."""
FINAL_PREFIX = "final_"


def table_accesses(op: Tabled, gives_bytes: bool, config: Config) -> list[Access]:
    if not op.looks_up:
        return []
    if not config.units.lookup:
        raise IllegalInstruction("looks_up needs a unit that is left out; set units.lookup=true")
    if not gives_bytes:
        raise IllegalInstruction("looks_up takes only results of one byte")
    return [reads(op.table, TABLE_ENTRIES)]


def looked_up(op: Tabled | Lookup, state: State, values: NDArray[np.int8]) -> NDArray[np.int8]:
    return state.array(reads(op.table, TABLE_ENTRIES))[values.astype(np.int64) + 128]


def as_elementwise(op: Gemm) -> Elementwise:
    """The instruction that does what `combines` does, to the gemm's output in place."""
    own = vars(op)
    fields = {name: own[name] for name in vars(Elementwise()) if name in own}
    fields |= {name: own[FINAL_PREFIX + name] for name in FINAL_FIELDS}
    fields |= {"input": op.output, "y_stride": op.output_y_stride, "x_stride": op.output_x_stride}
    return Elementwise(**fields)


def other_access(op: Elementwise | Gemm, repeats: int = 0) -> Access:
    if op.op in SUMS and min(op.input_shift, op.other_shift) < 31:
        raise IllegalInstruction("input_shift and other_shift must be at least 31")
    loops = (op.height, op.other_y_stride), (op.width, op.other_x_stride)
    return reads(op.other, 1 if repeats else op.channels, *loops)


def share_a_bank(first: Access, second: Access, config: Config) -> bool:
    size = bank_bytes(config)
    return (
        first.start // size <= (second.stop - 1) // size
        and second.start // size <= (first.stop - 1) // size
    )


def combined(op: Elementwise, state: State, values: NDArray[np.int8]) -> NDArray[np.int8]:
    """Its results, given its first input."""
    a = values.astype(np.int64) - op.input_zero
    b = state.array(other_access(op, op.other_repeats)).astype(np.int64) - op.other_zero
    scale: tuple[ArrayLike, ArrayLike] = op.multiplier, op.shift
    if op.op == ElementwiseOp.MULTIPLY:
        total = a * b
    elif op.op == ElementwiseOp.PRELU:
        total = np.where(a < 0, a * b, a)
        multiplier = np.where(a < 0, op.other_multiplier, op.multiplier)
        scale = multiplier, np.where(a < 0, op.other_shift, op.shift)
    else:
        double = Rounding.DOUBLE
        a = rescale(a << ADD_HEADROOM_BITS, op.input_multiplier, op.input_shift, double)
        b = rescale(b << ADD_HEADROOM_BITS, op.other_multiplier, op.other_shift, double)
        total = a + b if op.op == ElementwiseOp.ADD else a - b
    return requantize(op, total, *scale)


def rescales_per_result(op: Elementwise | Gemm) -> int:
    return 3 if op.op in SUMS else 1


def with_epilogue(work: Work, op: Any) -> Work:
    """The work of an instruction, with what its table and its second input add."""
    results, read_bytes = op.height * op.width * op.channels, dict(work.read_bytes)
    more_bytes = TABLE_ENTRIES * op.looks_up
    if combines(op):
        more_bytes += results
        work = work._replace(rescales=work.rescales + results * rescales_per_result(op))
    read_bytes[Memory.ACTIVATION] = read_bytes.get(Memory.ACTIVATION, 0) + more_bytes
    return work._replace(read_bytes=read_bytes)
