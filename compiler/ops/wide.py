"""Layers whose activations are int32, with a fixed count of fraction bits.

A language model's activations span too much for one int8 or int16 grid: the first token has values
ten thousand times the others'. So they stay wide between layers, and each row is rounded to bytes
by its own peak on the way into the array:

    peak  = row_peak(x, gains)
    bytes = row_bytes(x, gains, peak)
    y     = scale_sums(multiply_bytes(bytes, weights), peak, scales, bias)

The gains even out the columns, and the weights have them taken out.
"""

import math
from collections.abc import Callable

import numpy as np

from tilewright.accel.errors import TilewrightError
from tilewright.accel.isa import Rounding
from tilewright.compiler.graph.operator import Operator, OpKind, operator
from tilewright.compiler.loops import te
from tilewright.compiler.loops.expr import Expr, ExprLike, call
from tilewright.compiler.loops.index import Var
from tilewright.compiler.loops.te import Tensor
from tilewright.compiler.ops.arithmetic import rescale
from tilewright.compiler.ops.fixed_point import expect_integers, high_word, word
from tilewright.compiler.ops.fixed_point_rows import quotient
from tilewright.compiler.ops.quantized import QuantizedMatMul
from tilewright.compiler.ops.reductions import fold_elements
from tilewright.compiler.ops.shapes import broadcast_shape, expect

GAIN_BITS = 15
"""The fraction bits of gains and of shares, which are int16 and below 1."""
PEAK_STEPS = 127
"""What a row's peak becomes in its bytes."""
SUM_BITS = 3
"""The fraction bits that `scale_sums` keeps of a sum, once it has its channel's scale."""
NORMAL_BITS = 20
"""Those of a norm's result."""
INVERSE_BITS = 42
"""`inverse_total` gives this power of two over a row's total."""

_LEAST_PEAK = 1 << 11
_FACTOR_SHIFT = 32
"""With this much, the factor of a row whose peak is the least has 28 bits."""
_BYTE_BITS = 8
_WORD_BITS = 32
_TOP_POWER = PEAK_STEPS << _BYTE_BITS
_HIDDEN = -(1 << 30)


def _scaled(value: Expr, multiplier: ExprLike, shift: int) -> Expr:
    """In int64, with ties rounded up."""
    wide = multiplier.astype("int64") if isinstance(multiplier, Expr) else multiplier
    product = value.astype("int64") * wide
    return product + (1 << shift - 1) >> shift if shift else product


def _rounded(value: Expr, multiplier: ExprLike, shift: int) -> Expr:
    return _scaled(value, multiplier, shift).astype("int32")


def _for_each_row(rows: Tensor, function: Callable[[Expr], Expr], name: str) -> Tensor:
    """A block of its own, so that the lanes hold rows, and no tile repeats its many steps."""
    return te.compute(rows.shape, lambda *at: function(rows[at]), name)


def _magnitude(value: Expr) -> Expr:
    """Less one if it is negative, which the lanes find without a branch or an overflow."""
    return value ^ (value >> _WORD_BITS - 1)


@operator("row_peak", OpKind.REDUCTION)
class RowPeak(Operator):
    """The largest magnitude of each row times the gains, or a least value that is not zero."""

    def compute(self, values: Tensor, gains: Tensor) -> Tensor:
        expect_integers(values, gains)
        return fold_elements(
            "maximum",
            values.shape,
            lambda *at: _magnitude(high_word(word(values, at), word(gains, at), GAIN_BITS)),
            (-1,),
            name="peak",
            finish=lambda peak: te.maximum(peak, _LEAST_PEAK),
        )


@operator("row_bytes", OpKind.OPAQUE)
class RowBytes(Operator):
    """Rows as int8, with `PEAK_STEPS` for each one's peak. An axis before the last has the
    `passes`: with two, the second holds the next 8 bits. Without gains and peaks, the values are
    already what two passes hold."""

    passes: int = 1

    def compute(
        self, values: Tensor, gains: Tensor | None = None, peaks: Tensor | None = None
    ) -> Tensor:
        if self.passes not in (1, 2):
            raise TilewrightError(f"it takes 1 or 2 passes, not {self.passes}")
        low_bits = _BYTE_BITS * (self.passes - 1)
        if gains and peaks:
            values = self._in_steps(values, gains, peaks, low_bits)
        halves = te.constant(np.array([1 << _BYTE_BITS - 1, 0], np.int16), "halves")
        shifts = te.constant(np.array([_BYTE_BITS, 0], np.int8), "shifts")

        def element(*at: Var) -> Expr:
            value, which = values[(*at[:-2], at[-1])], at[-2]
            if low_bits:
                value = value.astype("int32") + halves[which].astype("int32")
                value = value >> shifts[which].astype("int32")
            return value.astype("int8")

        return te.compute((*values.shape[:-1], self.passes, values.shape[-1]), element, "bytes")

    def _in_steps(self, values: Tensor, gains: Tensor, peaks: Tensor, low_bits: int) -> Tensor:
        numerator, most = PEAK_STEPS << _FACTOR_SHIFT, PEAK_STEPS << low_bits
        factors = _for_each_row(
            peaks, lambda p: quotient(numerator, p, _LEAST_PEAK, False), "factor"
        )

        def element(*at: Var) -> Expr:
            value = high_word(word(values, at), word(gains, at), GAIN_BITS)
            steps = _scaled(value, word(factors, at), _FACTOR_SHIFT - low_bits)
            return te.clamp(steps, -most, most).astype("int16" if low_bits else "int8")

        return te.compute(values.shape, element, "steps")


@operator("multiply_bytes", OpKind.REDUCTION)
class MultiplyBytes(Operator):
    """The int32 sums of `row_bytes` times the transpose of int8 matrices."""

    def compute(self, rows: Tensor, matrices: Tensor) -> Tensor:
        return QuantizedMatMul(output=None).compute(rows, matrices)

    def macs(self, *inputs: Tensor) -> int:
        """The model's own, however many passes they take."""
        return super().macs(*inputs) // inputs[0].shape[-2]


@operator("scale_sums", OpKind.OPAQUE)
class ScaleSums(Operator):
    """The array's sums, whose last axis but one has the passes, times an int16 scale for each
    channel and a factor for each row, plus a bias. The product with the scales has `SUM_BITS`
    fraction bits, and that with the factors is shifted right by `shift`.

    If it is `grouped`, the sums have a first axis of groups, and one pass. The last input then has
    a small integer for each group and channel, by which they are weighted and added up."""

    shift: int
    grouped: bool = False

    def compute(self, sums: Tensor, factors: Tensor, scales: Tensor, *others: Tensor) -> Tensor:
        expect(sums, "int32")
        expect_integers(factors, scales, *others)
        *rows, passes, channels = sums.shape[self.grouped :]
        biases = others[: len(others) - self.grouped]

        def element(*at: Var) -> Expr:
            *row, channel = at
            shift = GAIN_BITS - SUM_BITS
            if self.grouped:
                group = te.reduce_axis(sums.shape[0], "group")
                weight = others[-1][group, channel].astype("int32")
                total = te.sum(sums[(group, *row, 0, channel)] * weight, group)
            elif passes == 1:
                total = sums[(*row, 0, channel)]
            else:
                low = sums[(*row, 1, channel)] >> _BYTE_BITS - SUM_BITS
                total, shift = sums[(*row, 0, channel)] * (1 << SUM_BITS) + low, GAIN_BITS
            result = _rounded(
                _rounded(total, word(scales, at), shift), word(factors, at), self.shift
            )
            return result + word(biases[0], at) if biases else result

        return te.compute((*rows, channels), element, "scaled")


@operator("wide_product", OpKind.BROADCAST)
class WideProduct(Operator):
    """`a * b`, rounded to `shift` fewer bits."""

    shift: int

    def compute(self, a: Tensor, b: Tensor) -> Tensor:
        expect_integers(a, b)
        shape = broadcast_shape(a.shape, b.shape)
        return te.compute(
            shape, lambda *at: _rounded(word(a, at), word(b, at), self.shift), "product"
        )


@operator("wide_gate", OpKind.OPAQUE)
class WideGate(Operator):
    """`x * share(x)`, as SiLU and GELU are. The middle of the `shares` is for 0, and from one to
    the next x grows by `2**shift`."""

    shift: int
    function: str = "gate"  # what the table holds, for reports

    @property
    def labels(self) -> tuple[str, ...]:
        return (self.function,)

    def compute(self, values: Tensor, shares: Tensor) -> Tensor:
        expect(values, "int32")
        expect(shares, "int16", rank=1)
        (count,) = shares.shape

        def element(*at: Var) -> Expr:
            steps = _scaled(values[at], 1, self.shift) + count // 2
            share = shares[te.clamp(steps, 0, count - 1).astype("int32")]
            return _rounded(values[at], share.astype("int32"), GAIN_BITS)

        return te.compute(values.shape, element, "gated")


@operator("wide_norm", OpKind.OPAQUE)
class WideNorm(Operator):
    """Layer norm of each row, or RMS norm if it is not `centred`, with `NORMAL_BITS` fraction bits.
    `epsilon` is in squared steps. Each row is first shifted down to 16 bits, so its squares fit."""

    centred: bool
    epsilon: float

    @property
    def labels(self) -> tuple[str, ...]:
        return ("wide_layer_norm" if self.centred else "wide_rms_norm",)

    def compute(self, values: Tensor) -> Tensor:
        expect(values, "int32")
        shape, count = values.shape, values.shape[-1]
        dropped = (count.bit_length() + 2) & ~1  # from each square, so that their sum fits
        least_shift = max(math.ceil(math.sqrt(self.epsilon)).bit_length() - GAIN_BITS, 0)
        epsilon = round(self.epsilon * count / 2**dropped / 4**least_shift)

        def share(*at: Var) -> Expr:
            return _rounded(values[at], round(2**30 / count), 30)

        mean = fold_elements("add", shape, share, (-1,), name="mean") if self.centred else None

        def deviation(*at: Var) -> Expr:
            return values[at] - word(mean, at) if mean else values[at]

        def excess_bits(peak: Expr) -> Expr:
            bits = _WORD_BITS - GAIN_BITS - call("leading_zeros", peak)
            return te.clamp(bits, least_shift, _WORD_BITS - GAIN_BITS - 1)

        shifts = fold_elements(
            "maximum", shape, lambda *at: _magnitude(deviation(*at)), (-1,),
            name="shift", finish=excess_bits,
        )  # fmt: skip

        def short(*at: Var) -> Expr:
            return deviation(*at) >> word(shifts, at)

        def square(*at: Var) -> Expr:
            each = short(*at)
            return _rounded(each, each, dropped)

        squares = fold_elements("add", shape, square, (-1,), name="squares")
        factor_bits = 30  # With a total of at least 16, a factor has 28 bits at most.

        def factor(*at: Var) -> Expr:
            fewer = te.clamp(2 * (shifts[at] - least_shift), 0, _WORD_BITS - 1)
            total = squares[at] + (te.const(epsilon, "int32") >> fewer)
            return quotient(math.sqrt(count / 2**dropped) * 2**factor_bits, total, 16, True)

        factors = te.compute(squares.shape, factor, "factor")

        def element(*at: Var) -> Expr:
            return _rounded(short(*at), word(factors, at), factor_bits - NORMAL_BITS)

        return te.compute(shape, element, "norm")

    def macs(self, *inputs: Tensor) -> int:
        return 0


@operator("wide_powers", OpKind.OPAQUE)
class WidePowers(Operator):
    """The numerators of a softmax along each row, as int16 that two passes of bytes hold. Only
    those count whose `columns` are at most their `limits`; the others are 0. A logit's distance
    below the largest, times `multiplier / 2**shift`, is in `2**-FRACTION_BITS` of a halving."""

    FRACTION_BITS = 11
    _HALVINGS = 16
    _LINEAR, _QUADRATIC = 0.6699, 0.1699
    """From 0 to 1, `1 - a*f + b*f*f` is within 0.3% of `2**-f`."""

    multiplier: int
    shift: int

    def compute(self, logits: Tensor, columns: Tensor, limits: Tensor) -> Tensor:
        expect(logits, "int32")
        expect_integers(columns, limits)
        bits = self.FRACTION_BITS

        def is_hidden(at: tuple[Var, ...]) -> Expr:
            return (word(limits, at) < word(columns, at)).astype("int32")

        def logit(*at: Var) -> Expr:
            return logits[at] + is_hidden(at) * _HIDDEN

        peak = fold_elements("maximum", logits.shape, logit, (-1,), name="peak")

        def element(*at: Var) -> Expr:
            halvings = _scaled(word(peak, at) - logits[at], self.multiplier, self.shift)
            distance = te.clamp(halvings, 0, (self._HALVINGS << bits) - 1).astype("int32")
            fraction = distance & (1 << bits) - 1
            slope = _rounded(fraction, round(self._QUADRATIC * _TOP_POWER), bits)
            slope = slope - round(self._LINEAR * _TOP_POWER)
            power = (_rounded(slope, fraction, bits) + _TOP_POWER) * (1 - is_hidden(at))
            return rescale(power, 1, distance >> bits, Rounding.EVEN).astype("int16")

        return te.compute(logits.shape, element, "powers")

    def macs(self, *inputs: Tensor) -> int:
        return 0


@operator("inverse_total", OpKind.OPAQUE)
class InverseTotal(Operator):
    """`2**INVERSE_BITS` over the sum of each row of `wide_powers`."""

    def compute(self, powers: Tensor) -> Tensor:
        expect(powers, "int16")
        totals = fold_elements("add", powers.shape, lambda *at: word(powers, at), (-1,), name="sum")
        return _for_each_row(
            totals, lambda t: quotient(2**INVERSE_BITS, t, _TOP_POWER, False), "inverse"
        )
