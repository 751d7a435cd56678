"""Operators that repeat the integer arithmetic of TFLite's reference kernels, bit for bit."""

from tilewright.accel.errors import TilewrightError
from tilewright.accel.isa import Rounding
from tilewright.compiler.graph.operator import Operator, OpKind, operator
from tilewright.compiler.loops import te
from tilewright.compiler.loops.expr import Expr, call
from tilewright.compiler.loops.index import Var
from tilewright.compiler.loops.te import Tensor
from tilewright.compiler.ops.arithmetic import Requantization, centered, rescale, saturate
from tilewright.compiler.ops.blending import blended_by_axes
from tilewright.compiler.ops.shapes import broadcast_element, broadcast_shape, expect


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
