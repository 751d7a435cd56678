"""Operators that repeat the integer arithmetic of TFLite's reference kernels, bit for bit."""

from collections.abc import Callable

from tilewright.accel.errors import TilewrightError
from tilewright.accel.fixed_point import MAX_SHIFT
from tilewright.accel.isa import Rounding
from tilewright.compiler.graph.operator import Operator, OpKind, operator
from tilewright.compiler.loops import te
from tilewright.compiler.loops.expr import Expr, ExprLike, call
from tilewright.compiler.loops.index import Var
from tilewright.compiler.loops.te import Tensor
from tilewright.compiler.ops.arithmetic import Requantization, centered, rescale, saturate
from tilewright.compiler.ops.blending import blended_by_axes
from tilewright.compiler.ops.reductions import fold
from tilewright.compiler.ops.shapes import broadcast_element, broadcast_shape, expect

_SUM_INTEGER_BITS = 12
_INT32_MAX = (1 << 31) - 1
_UNIT_TOTAL = 1 << 31 - _SUM_INTEGER_BITS
"""What the largest logit adds to a softmax's total."""
_VANISHING_TOTAL = 512 * _UNIT_TOTAL
"""From here up, every share is less than half a step."""
_COARSE_BITS = 10
_LONGEST_ROW = 1 << 20


@operator("recenter", OpKind.ELEMENTWISE)
class Recenter(Operator):
    """uint8 to int8 by taking away 128, or back again. The zero point moves with the values."""

    def compute(self, values: Tensor) -> Tensor:
        if values.dtype not in ("int8", "uint8"):
            raise TilewrightError(f"'{values.name}' is {values.dtype} and must be int8 or uint8")
        dtype = "uint8" if values.dtype == "int8" else "int8"
        return te.compute(
            values.shape, lambda *at: (values[at].astype("int32") + 128).astype(dtype), "recentered"
        )


def _high_product(a: Expr, b: ExprLike) -> Expr:
    """gemmlowp's rounding doubling high multiply, in the type of `a`."""
    factor = b.astype("int64") if isinstance(b, Expr) else b
    return ((a.astype("int64") * factor + (1 << 30)) >> 31).astype(a.dtype)


def _reciprocal(normalized: Expr) -> Expr:
    """1 / x with 31 fraction bits, for x in [1, 2) with as many."""
    return te.minimum(_half_reciprocal(normalized >> 1) << 1, _INT32_MAX)


def _half_reciprocal(half: Expr) -> Expr:
    """The same for half of each, by three Newton steps. Every value fits int32."""
    estimate = _high_product(half, round(-32 / 17 * 2**29)) + round(48 / 17 * 2**29)
    for _ in range(3):
        error = (1 << 29) - _high_product(half, estimate)
        estimate = estimate + (_high_product(estimate, error) << 2)
    return estimate


@operator("quantized_softmax", OpKind.OPAQUE)
class QuantizedSoftmax(Operator):
    """Softmax along the last axis, to a scale of 1/256 and a zero point of -128. `powers[d]` is the
    exponential, with 31 fraction bits, of a logit `d` steps below the largest."""

    def compute(self, logits: Tensor, powers: Tensor) -> Tensor:
        expect(logits, "int8")
        expect(powers, "int32")
        if powers.shape != (256,) or not logits.shape:
            raise TilewrightError("it takes logits with at least one axis, and 256 powers")
        peak = fold("maximum", logits, (-1,), name="peak", keep_dims=False)
        k = te.reduce_axis(logits.shape[-1])

        def power(at: tuple[Var, ...]) -> Expr:
            below = peak[at[:-1]].astype("int32") - logits[at].astype("int32")
            return powers[below].astype("int64")

        def total_of(*row: Var) -> Expr:
            half = 1 << (_SUM_INTEGER_BITS - 1)
            return te.sum((power((*row, k)) + half) >> _SUM_INTEGER_BITS, k)

        total = te.compute(peak.shape, total_of, "total")

        def headroom(row: tuple[Var, ...]) -> Expr:
            return call("leading_zeros", total[row])

        inverse = te.compute(
            peak.shape,
            lambda *row: _reciprocal((total[row] << (headroom(row) - 1)) >> 31),
            "inverse",
        )

        def element(*at: Var) -> Expr:
            whole_bits = 32 + _SUM_INTEGER_BITS - headroom(at[:-1])
            shift = te.minimum(whole_bits + (31 + 31 - 8), MAX_SHIFT)
            share = rescale(power(at), inverse[at[:-1]], shift, Rounding.DOUBLE)
            return saturate(share - 128, -128, 127)

        return te.compute(logits.shape, element, "softmax")

    def for_accelerator(self, *inputs: Tensor) -> Tensor | None:
        """In int32, with each power looked up once, since that is the slowest step."""
        logits, table = inputs
        if table.data is None or table.data.min() < 0 or table.data[0] != _INT32_MAX:
            return None
        if logits.shape[-1] > _LONGEST_ROW:
            return None
        peak = fold("maximum", logits, (-1,), name="peak", keep_dims=False)

        def gap(*at: Var) -> Expr:
            return (peak[at[:-1]].astype("int32") - logits[at].astype("int32")).astype("uint8")

        gaps = te.compute(logits.shape, gap, "gaps")
        powers = te.compute(logits.shape, lambda *at: table[gaps[at].astype("int32")], "powers")
        total = _softmax_total(powers)

        def inverse_of(*row: Var) -> Expr:
            half = _half_reciprocal(total[row] << call("leading_zeros", total[row]) - 1)
            return te.minimum(half, 1 << 30) + te.minimum(half, (1 << 30) - 1)

        def shift_of(*row: Var) -> Expr:
            return (_SUM_INTEGER_BITS + 31 - 8 - call("leading_zeros", total[row])).astype("int8")

        inverse = te.compute(peak.shape, inverse_of, "inverse")
        shift = te.compute(peak.shape, shift_of, "shift")

        def element(*at: Var) -> Expr:
            product = _high_product(powers[at], inverse[at[:-1]])
            return saturate(rescale(product, 1, shift[at[:-1]], Rounding.AWAY) - 128, -128, 127)

        return te.compute(logits.shape, element, "softmax")


def _softmax_total(powers: Tensor) -> Tensor:
    """The sum of each row, held at `_VANISHING_TOTAL`. Where that could overflow, a coarser sum
    tells whether it did."""

    def term(power: Expr) -> Expr:
        half = 1 << _SUM_INTEGER_BITS - 1
        return ((power.astype("int64") + half) >> _SUM_INTEGER_BITS).astype("int32")

    def summed(name: str, term: Callable[[Expr], Expr], finish: Callable[[Expr], Expr]) -> Tensor:
        return fold("add", powers, (-1,), name=name, keep_dims=False, term=term, finish=finish)

    def held(total: Expr) -> Expr:
        return te.clamp(total, _UNIT_TOTAL, _VANISHING_TOTAL)

    if powers.shape[-1] * _UNIT_TOTAL <= _INT32_MAX:
        return summed("total", term, held)
    fine = summed("fine_total", term, lambda total: total)
    least = summed(
        "coarse_total",
        lambda power: term(power) >> _COARSE_BITS,
        lambda total: te.minimum(total, _VANISHING_TOTAL >> _COARSE_BITS) << _COARSE_BITS,
    )
    return te.compute(fine.shape, lambda *row: held(te.maximum(fine[row], least[row])), "total")


@operator("float64_requantize", OpKind.BROADCAST)
class Float64Requantize(Operator):
    """`(sums + bias) * scale` in float64, rounded away from zero, for the rare scales that no
    31-bit multiplier reproduces. Bias and scale broadcast."""

    output: Requantization = Requantization()

    def compute(self, sums: Tensor, bias: Tensor, scales: Tensor) -> Tensor:
        expect(scales, "float64")

        def element(*at: Var) -> Expr:
            total, offset, scale = (
                broadcast_element(tensor, at).astype("float64") for tensor in (sums, bias, scales)
            )
            steps = call("round_away", (total + offset) * scale) + self.output.output_zero
            return saturate(steps, self.output.low, self.output.high)

        shape = broadcast_shape(sums.shape, bias.shape, scales.shape)
        return te.compute(shape, element, "requantized")


@operator("quantized_prelu", OpKind.BROADCAST)
class QuantizedPRelu(Operator):
    """Values from zero up are rescaled; the others are first multiplied by their slope.
    Each scale is a (multiplier, shift)."""

    input_zero: int
    slope_zero: int
    positive_scale: tuple[int, int]
    negative_scale: tuple[int, int]
    output: Requantization = Requantization()

    def compute(self, values: Tensor, slopes: Tensor) -> Tensor:
        expect(values, "int8")
        expect(slopes, "int8")

        def element(*at: Var) -> Expr:
            x = centered(broadcast_element(values, at), self.input_zero)
            sloped = x * centered(broadcast_element(slopes, at), self.slope_zero)
            negative = self.output.apply(sloped, *self.negative_scale)
            return te.where(x < 0, negative, self.output.apply(x, *self.positive_scale))

        return te.compute(broadcast_shape(values.shape, slopes.shape), element, "prelu")


@operator("quantized_squared_difference", OpKind.BROADCAST)
class QuantizedSquaredDifference(Operator):
    """`(a - b)**2`. Each side is shifted left by `HEADROOM_BITS` and brought to a common scale by
    its own (multiplier, shift); then the square is rescaled."""

    HEADROOM_BITS = 7

    a_zero: int
    a_scale: tuple[int, int]
    b_zero: int
    b_scale: tuple[int, int]
    multiplier: int
    shift: int
    output: Requantization = Requantization()

    def compute(self, a: Tensor, b: Tensor) -> Tensor:
        def side(tensor: Tensor, zero: int, scale: tuple[int, int], at: tuple[Var, ...]) -> Expr:
            expect(tensor, "int8")
            widened = centered(broadcast_element(tensor, at), zero) << self.HEADROOM_BITS
            return rescale(widened, *scale, Rounding.DOUBLE)

        def element(*at: Var) -> Expr:
            gap = side(a, self.a_zero, self.a_scale, at) - side(b, self.b_zero, self.b_scale, at)
            return self.output.apply(gap * gap, self.multiplier, self.shift)

        return te.compute(broadcast_shape(a.shape, b.shape), element, "squared_difference")


@operator("quantized_bilinear", OpKind.OPAQUE)
class QuantizedBilinear(Operator):
    """Bilinear resizing of an NHWC image. Output row `y` blends the input rows `rows[y]` by
    `row_shares[y]`, and columns likewise. int32 shares have `SHARE_BITS` fraction bits; float32
    shares blend the values as uint8."""

    SHARE_BITS = 10

    def compute(
        self, image: Tensor, rows: Tensor, row_shares: Tensor, columns: Tensor, shares: Tensor
    ) -> Tensor:
        is_long = image.dtype == "int16" and shares.dtype == "int32"
        expect(image, "int16" if is_long else "int8", rank=4)
        for sources, weights in (rows, row_shares), (columns, shares):
            expect(sources, "int32", rank=2)
            if sources.shape[1] != 2 or weights.shape != sources.shape:
                raise TilewrightError("each output row and column takes two sources and two shares")

        def element(n: Var, y: Var, x: Var, c: Var) -> Expr:
            def corner(down: int, across: int) -> Expr:
                value = image[n, rows[y, down], columns[x, across], c].astype(shares.dtype)
                if is_long:
                    weight = row_shares[y, down] * shares[x, across]
                    return value.astype("int64") * weight.astype("int64")
                value = value + 128 if shares.dtype == "float32" else value
                return value * row_shares[y, down] * shares[x, across]

            total = corner(0, 0) + corner(1, 0) + corner(0, 1) + corner(1, 1)
            if shares.dtype == "float32":
                return ((total + 0.5).astype("int32") - 128).astype("int8")
            return call("divide_rounded", total, 1 << 2 * self.SHARE_BITS).astype(image.dtype)

        shape = (image.shape[0], rows.shape[0], columns.shape[0], image.shape[3])
        return te.compute(shape, element, "resized")

    def for_accelerator(self, *inputs: Tensor) -> Tensor | None:
        return blended_by_axes(*inputs, share_bits=self.SHARE_BITS)

    def macs(self, *inputs: Tensor) -> int:
        return 0
