"""What the vector lanes compute from int8 values, alone or as the epilogue of a convolution."""

from collections.abc import Callable

from tilewright.accel.isa import ADD_HEADROOM_BITS, ElementwiseOp, Rounding
from tilewright.accel.timing import TABLE_ENTRIES
from tilewright.compiler.loops import te
from tilewright.compiler.loops.expr import Expr
from tilewright.compiler.loops.intrinsic import one_of
from tilewright.compiler.ops.arithmetic import centered, rescale
from tilewright.tensorize_intrins.accelerator.common import int8_scalar, requantized, scale_scalars

Operation = Callable[[Expr, Expr, str], Expr]
"""Of two values, and the prefix of the names of those scalars that an epilogue renames."""


def looked_up(value: Expr) -> Expr:
    return te.placeholder((TABLE_ENTRIES,), "int8", "table")[value.astype("int32") + 128]


def _centered(first: Expr, other: Expr, prefix: str) -> tuple[Expr, Expr]:
    return (
        centered(first, int8_scalar(f"{prefix}input_zero", "int32")),
        centered(other, int8_scalar("other_zero", "int32")),
    )


def _add(first: Expr, other: Expr, prefix: str) -> Expr:
    terms = [
        rescale(value << ADD_HEADROOM_BITS, *scale_scalars(side, 31), Rounding.DOUBLE)
        for side, value in zip(("input_", "other_"), _centered(first, other, prefix), strict=True)
    ]
    return requantized(one_of("op", ("add", "subtract"), *terms), *scale_scalars(), prefix)


def _multiply(first: Expr, other: Expr, prefix: str) -> Expr:
    left, right = _centered(first, other, prefix)
    return requantized(left * right, *scale_scalars(), prefix)


def _prelu(first: Expr, other: Expr, prefix: str) -> Expr:
    value, slope = _centered(first, other, prefix)
    sloped = requantized(value * slope, *scale_scalars("other_"), prefix)
    return te.where(value < 0, sloped, requantized(value, *scale_scalars(), prefix))


OPERATIONS: dict[ElementwiseOp, Operation] = {
    ElementwiseOp.ADD: _add,
    ElementwiseOp.MULTIPLY: _multiply,
    ElementwiseOp.PRELU: _prelu,
}
"""A description that stands for several operations says which in the scalar `op`."""
