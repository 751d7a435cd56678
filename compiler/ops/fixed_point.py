"""Elementwise arithmetic and sums on integers of any width, all of which fits lanes of 32 bits.

A real scale is a multiplier over `2**shift`. The quantiser chooses both so that nothing overflows.
"""

from dataclasses import dataclass
from functools import reduce

import numpy as np

from tilewright.accel.errors import TilewrightError
from tilewright.accel.isa import Rounding
from tilewright.compiler.graph.operator import Operator, OpKind, operator
from tilewright.compiler.loops import te
from tilewright.compiler.loops.expr import Expr, ExprLike
from tilewright.compiler.loops.index import Var
from tilewright.compiler.loops.te import Tensor
from tilewright.compiler.ops.arithmetic import rescale
from tilewright.compiler.ops.reductions import fold
from tilewright.compiler.ops.shapes import broadcast_element, broadcast_shape, expect


@dataclass(frozen=True)
class Saturation:
    """How a wide result is stored: rounded, moved to its zero point, and held within bounds."""

    dtype: str = "int8"
    zero: int = 0
    low: int = -128
    high: int = 127

    def apply(self, value: Expr, multiplier: ExprLike, shift: int) -> Expr:
        scaled = rescale(value, multiplier, shift, Rounding.EVEN)
        moved = scaled + self.zero if self.zero else scaled
        return te.clamp(moved, self.low, self.high).astype(self.dtype)


def expect_integers(*tensors: Tensor) -> None:
    for tensor in tensors:
        if tensor.dtype not in ("int8", "int16", "int32"):
            raise TilewrightError(
                f"'{tensor.name}' is {tensor.dtype} and must be int8, int16 or int32"
            )


def word(tensor: Tensor, at: tuple[Var, ...], zero: int = 0) -> Expr:
    """An element less its zero point, in int32. A scalar constant is a number, which costs the
    accelerator no read."""
    if tensor.data is not None and tensor.data.size == 1:
        return te.const(tensor.data.item() - zero, "int32")
    value = broadcast_element(tensor, at).astype("int32")
    return value - zero if zero else value


def high_word(a: Expr, b: Expr, shift: int) -> Expr:
    """`a * b >> shift`, with nothing lost from the product."""
    return ((a.astype("int64") * b.astype("int64")) >> shift).astype("int32")


@operator("fixed_point_linear", OpKind.BROADCAST)
class FixedPointLinear(Operator):
    """A weighted sum. The inputs are each term's values and its multipliers, and then an optional
    offset; all broadcast. Each product is shifted right by its entry of `shifts`, which leaves it,
    like the offset, with `fraction_bits` once the sum is multiplied by `multiplier`."""

    zeros: tuple[int, ...]
    shifts: tuple[int, ...]
    fraction_bits: int
    output: Saturation = Saturation()
    multiplier: int = 1

    def compute(self, *inputs: Tensor) -> Tensor:
        count = len(self.zeros)
        if not count or len(self.shifts) != count or len(inputs) // 2 != count:
            raise TilewrightError("each term takes values, multipliers, a zero point and a shift")
        expect_integers(*inputs)

        def element(*at: Var) -> Expr:
            values = [word(inputs[2 * n], at, self.zeros[n]) for n in range(count)]
            multipliers = [word(inputs[2 * n + 1], at) for n in range(count)]
            if len(inputs) == 2 and self.multiplier == 1:
                shift = self.shifts[0] + self.fraction_bits
                return self.output.apply(values[0], multipliers[0], shift)
            terms = [*map(high_word, values, multipliers, self.shifts)]
            terms += [word(offset, at) for offset in inputs[2 * count :]]
            return self.output.apply(
                reduce(Expr.__add__, terms), self.multiplier, self.fraction_bits
            )

        return te.compute(broadcast_shape(*(t.shape for t in inputs)), element, "linear")


@operator("fixed_point_product", OpKind.BROADCAST)
class FixedPointProduct(Operator):
    """The product of two tensors less their zero points, rescaled."""

    zeros: tuple[int, int]
    multiplier: int
    shift: int
    output: Saturation = Saturation()

    def compute(self, a: Tensor, b: Tensor) -> Tensor:
        expect_integers(a, b)

        def element(*at: Var) -> Expr:
            product = word(a, at, self.zeros[0]) * word(b, at, self.zeros[1])
            return self.output.apply(product, self.multiplier, self.shift)

        return te.compute(broadcast_shape(a.shape, b.shape), element, "product")


@operator("fixed_point_total", OpKind.REDUCTION)
class FixedPointTotal(Operator):
    """The sum over some axes, rescaled; it gives means too."""

    axes: tuple[int, ...]
    keep_dims: bool
    input_zero: int
    multiplier: int
    shift: int
    output: Saturation = Saturation()

    def compute(self, values: Tensor) -> Tensor:
        expect_integers(values)
        return fold(
            "add",
            values,
            self.axes,
            name="total",
            keep_dims=self.keep_dims,
            term=lambda value: value.astype("int32") - self.input_zero,
            finish=lambda total: self.output.apply(total, self.multiplier, self.shift),
        )


@operator("fixed_point_interpolation", OpKind.ELEMENTWISE)
class FixedPointInterpolation(Operator):
    """Any smooth function of int16. `table` holds its results for every `2**GAP_BITS`-th value
    from -32768 to 32768, and the others lie on the lines between those."""

    GAP_BITS = 6
    ENTRIES = (1 << 16 - GAP_BITS) + 1

    function: str = "lookup"  # what the table holds, for reports

    @property
    def labels(self) -> tuple[str, ...]:
        return (self.function,)

    def compute(self, values: Tensor, table: Tensor) -> Tensor:
        expect(values, "int16")
        expect_integers(table)
        if table.shape != (self.ENTRIES,):
            raise TilewrightError(f"the table is {list(table.shape)} and must be [{self.ENTRIES}]")

        def element(*at: Var) -> Expr:
            position = word(values, at, np.iinfo(np.int16).min)
            return interpolated(table, position, self.GAP_BITS).astype(table.dtype)

        return te.compute(values.shape, element, "map")


def interpolated(table: Tensor, position: Expr, gap_bits: int) -> Expr:
    """The table at an index that has `gap_bits` fraction bits, in int32."""
    index, fraction = position >> gap_bits, position & (1 << gap_bits) - 1
    below, above = table[index].astype("int32"), table[index + 1].astype("int32")
    return below + rescale(above - below, fraction, gap_bits, Rounding.EVEN).astype("int32")
