"""The layer norm of a gate in TFLite's integer LSTM, bit for bit. Its variance needs 64 bits."""

import math

from tilewright.accel.errors import TilewrightError
from tilewright.accel.isa import Rounding
from tilewright.compiler.graph.operator import Operator, OpKind, operator
from tilewright.compiler.loops import te
from tilewright.compiler.loops.expr import Expr, ExprLike, call
from tilewright.compiler.loops.index import Var
from tilewright.compiler.loops.te import Tensor
from tilewright.compiler.ops.arithmetic import rescale
from tilewright.compiler.ops.shapes import expect
from tilewright.compiler.ops.tflite_int16 import HIGHEST, LOWEST

_FRACTION_BITS = 10
"""Of the mean, and of a normalised value."""
_INT32_MAX = (1 << 31) - 1
_NORMAL_BITS = 29
"""A variance is moved by pairs of bits until it has this many, or one less."""
_NORMAL_SHIFT = 11
"""Beyond 31, for the reciprocal root of a variance that did not have to move."""
_NEWTON_STEPS = 5


def _high_product(a: Expr, b: ExprLike) -> Expr:
    return (a * b + (1 << 30)) >> 31


def _spare_pairs(variance: Expr) -> Expr:
    return (call("leading_zeros", variance) - (64 - _NORMAL_BITS)) >> 1


def _reciprocal_root(variance: Expr) -> Expr:
    """Of the variance once it is moved, by Newton's method with 3 integer bits."""
    normal = (variance << 2 * _spare_pairs(variance) + 2) >> 2
    half, x = ((normal >> 1) + 1) >> 1, te.const(1 << 28, "int64")
    for _ in range(_NEWTON_STEPS):
        cube = te.minimum(_high_product(_high_product(x, x), x) << 6, _INT32_MAX)
        x = (_high_product(x, 3 << 27) - _high_product(half, cube)) << 3
    return _high_product(x, round(math.sqrt(0.5) * 2**31))


@operator("lstm_layer_norm", OpKind.OPAQUE)
class LstmLayerNorm(Operator):
    """Each row at zero mean and unit variance, times the gain, plus the bias, rescaled. A variance
    below 1 counts as `least_variance`."""

    scale: tuple[int, int]
    least_variance: int = 1

    def compute(self, gate: Tensor, gain: Tensor, bias: Tensor) -> Tensor:
        expect(gate, "int16", rank=2)
        expect(gain, "int16")
        expect(bias, "int32")
        rows, count = gate.shape
        if not gain.shape == bias.shape == (count,):
            raise TilewrightError(f"the gain and the bias must each have {count} elements")
        k, one = te.reduce_axis(count), 1 << _FRACTION_BITS

        def mean_of(row: Var) -> Expr:
            return call("divide", te.sum(gate[row, k].astype("int64"), k) * one, count)

        def variance_of(row: Var) -> Expr:
            value = gate[row, k].astype("int64")
            squares = te.sum(value * value, k) * (one * one // count)
            found = call("divide", squares - mean[row] * mean[row], one * one)
            return te.where(found < 1, self.least_variance, found)

        def multiplier_of(row: Var) -> Expr:
            excess = te.maximum(_spare_pairs(variance[row]) - _NORMAL_SHIFT, 0)
            root = _reciprocal_root(variance[row]) << excess
            return te.where(variance[row] < 2, _INT32_MAX, root)

        mean = te.compute((rows,), mean_of, "mean")
        variance = te.compute((rows,), variance_of, "variance")
        multiplier = te.compute((rows,), multiplier_of, "multiplier")

        def element(row: Var, c: Var) -> Expr:
            shift = 31 + te.maximum(_NORMAL_SHIFT - _spare_pairs(variance[row]), 0)
            centred = gate[row, c].astype("int64") * one - mean[row]
            normal = rescale(centred, multiplier[row], shift, Rounding.DOUBLE).astype("int32")
            weighted = normal * gain[c].astype("int32") + bias[c]
            whole = rescale(weighted, 1, _FRACTION_BITS, Rounding.AWAY)
            scaled = rescale(whole, *self.scale, Rounding.DOUBLE)
            return te.clamp(scaled, LOWEST, HIGHEST).astype("int16")

        return te.compute(gate.shape, element, "norm")
