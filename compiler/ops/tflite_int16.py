"""TFLite's reference kernels for int16 activations, bit for bit, in arithmetic that fits int32.

int16 values have no zero point. A scale is a (multiplier, shift), and rounds twice. A function is a
table of `segments`: each holds where a straight piece starts in its high half, and how far it rises
in its low half, so that one lookup finds both.
"""

import numpy as np

from tilewright.accel.errors import TilewrightError
from tilewright.accel.isa import Rounding
from tilewright.compiler.graph.operator import Operator, OpKind, operator
from tilewright.compiler.loops import te
from tilewright.compiler.loops.expr import Expr, call
from tilewright.compiler.loops.index import Var
from tilewright.compiler.loops.te import Tensor
from tilewright.compiler.ops.arithmetic import centered, rescale
from tilewright.compiler.ops.reductions import fold
from tilewright.compiler.ops.shapes import (
    Window,
    broadcast_element,
    broadcast_shape,
    expect,
    tap_axes,
)

LOWEST, HIGHEST = -32768, 32767
SEGMENTS = 512
"""Of a function of any int16."""
_SEGMENT_BITS = 7
_MOST_EXACT_TAPS = 1 << 13
"""A 31-bit reciprocal gives the mean of this many int16 values exactly."""


def _word(tensor: Tensor, at: tuple[Var, ...]) -> Expr:
    expect(tensor, "int16")
    return broadcast_element(tensor, at).astype("int32")


def _scaled(value: Expr, scale: tuple[int, int]) -> Expr:
    return rescale(value, *scale, Rounding.DOUBLE)


def _stored(value: Expr, low: int = LOWEST, high: int = HIGHEST) -> Expr:
    return te.clamp(value, low, high).astype("int16")


def _expect_segments(segments: Tensor, count: int) -> None:
    expect(segments, "int32")
    if segments.shape != (count,):
        raise TilewrightError(f"'{segments.name}' is {list(segments.shape)} and must be [{count}]")


def _start_and_climb(segments: Tensor, position: Expr, bits: int) -> tuple[Expr, Expr]:
    """For a position with so many fraction bits, which the climb has too."""
    segment = segments[position >> bits]
    rise = segment.astype("int16").astype("int32")
    return segment >> 16, rise * (position & (1 << bits) - 1)


def _interpolated(segments: Tensor, value: Expr) -> Expr:
    _expect_segments(segments, SEGMENTS)
    start, climb = _start_and_climb(segments, value - LOWEST, _SEGMENT_BITS)
    return (start + (climb + (1 << _SEGMENT_BITS - 1) >> _SEGMENT_BITS)).astype("int16")


@operator("tflite_int16_rescale", OpKind.BROADCAST)
class Int16Rescale(Operator):
    """A change of scale or of type, to or from int8 too. Values below zero have a scale of their
    own, and are first multiplied by their int8 slope if there is a second input. That makes it
    every kind of ReLU, and the absolute value."""

    function: str  # for reports
    scale: tuple[int, int]
    negative_scale: tuple[int, int]
    input_zero: int = 0
    dtype: str = "int16"
    output_zero: int = 0
    low: int = LOWEST
    high: int = HIGHEST
    slope_zero: int = 0

    @property
    def labels(self) -> tuple[str, ...]:
        return (self.function,)

    def compute(self, values: Tensor, slopes: Tensor | None = None) -> Tensor:
        if not {values.dtype, self.dtype} <= {"int8", "int16"}:
            raise TilewrightError("the values and the result must be int8 or int16")

        def element(*at: Var) -> Expr:
            x = centered(broadcast_element(values, at), self.input_zero)
            if slopes is None and self.negative_scale == self.scale:
                scaled = _scaled(x, self.scale)
            else:
                below = te.minimum(x, 0)
                if slopes:
                    expect(slopes, "int8")
                    below *= centered(broadcast_element(slopes, at), self.slope_zero)
                scaled = _scaled(te.maximum(x, 0), self.scale) + _scaled(below, self.negative_scale)
            return te.clamp(scaled + self.output_zero, self.low, self.high).astype(self.dtype)

        shape = broadcast_shape(values.shape, slopes.shape) if slopes else values.shape
        return te.compute(shape, element, "rescaled")


@operator("tflite_int16_add", OpKind.BROADCAST)
class Int16Add(Operator):
    """`a + b` or `a - b`. Each side is shifted left by `HEADROOM_BITS` and brought to a common
    scale; then the sum is rescaled."""

    HEADROOM_BITS = 15

    a_scale: tuple[int, int]
    b_scale: tuple[int, int]
    scale: tuple[int, int]
    low: int = LOWEST
    high: int = HIGHEST
    subtract: bool = False

    def compute(self, a: Tensor, b: Tensor) -> Tensor:
        def element(*at: Var) -> Expr:
            left = _scaled(_word(a, at) << self.HEADROOM_BITS, self.a_scale)
            right = _scaled(_word(b, at) << self.HEADROOM_BITS, self.b_scale)
            total = left - right if self.subtract else left + right
            return _stored(_scaled(total, self.scale), self.low, self.high)

        return te.compute(broadcast_shape(a.shape, b.shape), element, "add")


@operator("tflite_int16_multiply", OpKind.BROADCAST)
class Int16Multiply(Operator):
    """The product of two tensors, rescaled."""

    scale: tuple[int, int]
    low: int = LOWEST
    high: int = HIGHEST

    def compute(self, a: Tensor, b: Tensor) -> Tensor:
        def element(*at: Var) -> Expr:
            return _stored(_scaled(_word(a, at) * _word(b, at), self.scale), self.low, self.high)

        return te.compute(broadcast_shape(a.shape, b.shape), element, "multiply")


@operator("tflite_int16_sum", OpKind.REDUCTION)
class Int16Sum(Operator):
    """The sum over some axes, rescaled; it gives means too."""

    axes: tuple[int, ...]
    keep_dims: bool
    scale: tuple[int, int]

    def compute(self, values: Tensor) -> Tensor:
        expect(values, "int16")
        return fold(
            "add",
            values,
            self.axes,
            name="sum",
            keep_dims=self.keep_dims,
            term=lambda value: value.astype("int32"),
            finish=lambda total: _stored(_scaled(total, self.scale)),
        )


@operator("tflite_int16_pool", OpKind.REDUCTION)
class Int16Pool(Operator):
    """The largest value under the window or, with `averages`, the mean of those inside the image,
    ties away. It is clamped."""

    kernel: tuple[int, int]
    window: Window = Window()
    averages: bool = False
    low: int = LOWEST
    high: int = HIGHEST

    def compute(self, image: Tensor) -> Tensor:
        return self._pooled(image, by_reciprocals=False)

    def for_accelerator(self, *inputs: Tensor) -> Tensor | None:
        """The ALU divides only by a number, and at the image's edges the count varies."""
        varies = self.averages and any(self.window.padding)
        if varies and self.kernel[0] * self.kernel[1] <= _MOST_EXACT_TAPS:
            return self._pooled(*inputs, by_reciprocals=True)
        return None

    def _pooled(self, image: Tensor, *, by_reciprocals: bool) -> Tensor:
        expect(image, "int16", rank=4)
        taps, sides = tap_axes(self.kernel), self.window.output_size(image, self.kernel)

        def mean(total: Expr, y: Var, x: Var) -> Expr:
            counts = self.window.tap_counts(image, self.kernel)
            if counts.min() == counts.max():
                return call("divide_rounded", total, int(counts.max()))
            if not by_reciprocals:
                divisors = te.constant(counts.astype(np.int32), "counts")
                return call("divide_rounded", total, divisors[y, x])
            shifts = 30 + np.frexp(counts - 1)[1].astype(np.int64)
            multipliers = te.constant(((1 << shifts) // counts + 1).astype(np.int32), "multipliers")
            shift = te.constant(shifts.astype(np.int8), "shifts")[y, x]
            return rescale(total, multipliers[y, x], shift, Rounding.AWAY)

        def element(n: Var, y: Var, x: Var, c: Var) -> Expr:
            tap = self.window.tap(image, (n, y, x, c), taps, fill=0 if self.averages else LOWEST)
            if self.averages:
                return _stored(mean(te.sum(tap.astype("int32"), taps), y, x), self.low, self.high)
            return _stored(te.max(tap, taps), self.low, self.high)

        return te.compute((image.shape[0], *sides, image.shape[3]), element, "pool")


@operator("tflite_int16_lookup", OpKind.ELEMENTWISE)
class Int16Lookup(Operator):
    """Any unary function, as `SEGMENTS` segments from -32768 up."""

    function: str  # what the table holds, for reports

    @property
    def labels(self) -> tuple[str, ...]:
        return (self.function,)

    def compute(self, values: Tensor, segments: Tensor) -> Tensor:
        return te.compute(
            values.shape, lambda *at: _interpolated(segments, _word(values, at)), "map"
        )


@operator("tflite_int16_sigmoid", OpKind.ELEMENTWISE)
class Int16Sigmoid(Operator):
    """The logistic function or tanh, to a scale of 2**-15. The input is multiplied, and shifted
    with rounding, into 12288ths. 256 segments hold the upper half of the curve, from its middle."""

    multiplier: int
    shift: int
    is_tanh: bool = False

    @property
    def labels(self) -> tuple[str, ...]:
        return ("tanh" if self.is_tanh else "logistic",)

    def compute(self, values: Tensor, segments: Tensor) -> Tensor:
        _expect_segments(segments, 256)
        # tanh is the same curve, half as wide and twice as high.
        bits, dropped, middle = (8, 8, 0) if self.is_tanh else (9, 10, 1 << 14)

        def element(*at: Var) -> Expr:
            x = _word(values, at) * self.multiplier + (1 << self.shift >> 1) >> self.shift
            start, climb = _start_and_climb(segments, te.clamp(abs(x), 0, (256 << bits) - 1), bits)
            height = (start << bits) + climb + (1 << dropped - 1) >> dropped
            return (height * (x >> 31 | 1) + middle).astype("int16")

        return te.compute(values.shape, element, "sigmoid")


@operator("tflite_int16_softmax", OpKind.OPAQUE)
class Int16Softmax(Operator):
    """Softmax along the last axis, to a scale of 2**-15. `scale` takes a logit's distance from the
    largest to the segments of `exponential`, which end at 0. Those of `reciprocal` are of 1 / x
    from 1 to 2."""

    scale: tuple[int, int]

    def compute(self, logits: Tensor, exponential: Tensor, reciprocal: Tensor) -> Tensor:
        if not logits.shape:
            raise TilewrightError("it takes logits with at least one axis")
        peak = fold("maximum", logits, (-1,), name="peak", keep_dims=False)

        def power(*at: Var) -> Expr:
            below = _scaled(_word(logits, at) - _word(peak, at[:-1]), self.scale)
            return _interpolated(exponential, _stored(below + HIGHEST).astype("int32"))

        powers = te.compute(logits.shape, power, "powers")
        total = fold(
            "add",
            powers,
            (-1,),
            name="total",
            keep_dims=False,
            term=lambda value: value.astype("int32"),
            finish=lambda total: te.maximum(total, 1),
        )

        def inverse_of(*row: Var) -> Expr:
            normalized = total[row] << call("leading_zeros", total[row]) - 1
            fraction = (normalized.astype("int64") + (1 << 13) >> 14) - (1 << 16)
            return _interpolated(reciprocal, _stored(fraction + LOWEST).astype("int32"))

        def shift_of(*row: Var) -> Expr:
            return (31 - call("leading_zeros", total[row])).astype("int8")

        inverse = te.compute(peak.shape, inverse_of, "inverse")
        shift = te.compute(peak.shape, shift_of, "shift")

        def element(*at: Var) -> Expr:
            product = _word(powers, at) * _word(inverse, at[:-1])
            return _stored(rescale(product, 1, shift[at[:-1]], Rounding.AWAY), low=0)

        return te.compute(logits.shape, element, "softmax")
