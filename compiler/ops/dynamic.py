"""Quantising with scales that each run finds in its own data.

The scale, the zero point and the rounded values are an operator each. All three work from the
least and the greatest of the values that share a scale, by one of these rules:

- `symmetric` is TFLite's with no zero point, from -127 to 127.
- `asymmetric` is TFLite's with a zero point.
- `onnx` is that of `DynamicQuantizeLinear`, with values and zero point 128 lower.
"""

from typing import NamedTuple

from tilewright.accel.errors import TilewrightError, did_you_mean
from tilewright.compiler.graph.operator import Operator, OpKind, operator
from tilewright.compiler.loops import te
from tilewright.compiler.loops.expr import Expr, call
from tilewright.compiler.loops.index import Var
from tilewright.compiler.loops.te import Tensor
from tilewright.compiler.ops.shapes import broadcast_element, broadcast_shape, expect

_RULES = ("symmetric", "asymmetric", "onnx")
_LEAST, _MOST = -128, 127
_STEPS = _MOST - _LEAST


class _Grid(NamedTuple):
    """The arithmetic of a rule, in the framework's own order and precision."""

    rule: str
    low: Expr
    high: Expr

    @classmethod
    def at(cls, rule: str, low: Tensor, high: Tensor, indices: tuple[Var, ...]) -> "_Grid":
        if rule not in _RULES:
            raise TilewrightError(f"unknown rule '{rule}'.{did_you_mean(rule, _RULES)}")
        expect(low, "float32")
        expect(high, "float32")
        least, most = broadcast_element(low, indices), broadcast_element(high, indices)
        return cls(rule, te.minimum(least, 0), te.maximum(most, 0))

    def _unless_all_zero(self, value: Expr) -> Expr:
        return te.where(self.low < self.high, value, 1)

    @property
    def _peak(self) -> Expr:
        return te.maximum(-self.low, self.high)

    @property
    def _float64_scale(self) -> Expr:
        return self._unless_all_zero((self.high - self.low).astype("float64") / _STEPS)

    @property
    def scale(self) -> Expr:
        if self.rule == "symmetric":
            return self._unless_all_zero(self._peak / _MOST)
        return self._unless_all_zero((self.high - self.low) / _STEPS)

    @property
    def zero_point(self) -> Expr:
        """A whole float32."""
        if self.rule == "symmetric":
            raise TilewrightError("the rule 'symmetric' has no zero point")
        if self.rule == "onnx":
            return call("round_even", te.clamp(-self.low / self.scale, 0, _STEPS)) + _LEAST
        below, above = (end.astype("float64") / self._float64_scale for end in self[1:])
        # TFLite counts from the end at which float64 loses less.
        exact = te.where(-_LEAST - below < _MOST + above, _LEAST - below, _MOST - above)
        return call("round_away", te.clamp(exact, _LEAST, _MOST)).astype("float32")

    def stored(self, x: Expr) -> Expr:
        if self.rule == "symmetric":
            steps = call("round_away", x * self._unless_all_zero(_MOST / self._peak))
        elif self.rule == "asymmetric":
            steps = call("round_away", x * (1 / self.scale)) + self.zero_point
        else:
            steps = call("round_even", x / self.scale) + self.zero_point
        return te.clamp(steps, _LEAST, _MOST).astype("int8")


@operator("dynamic_scale", OpKind.BROADCAST)
class DynamicScale(Operator):
    """The step between int8 values that cover `low` to `high`, and 0."""

    rule: str

    def compute(self, low: Tensor, high: Tensor) -> Tensor:
        shape = broadcast_shape(low.shape, high.shape)
        return te.compute(shape, lambda *at: _Grid.at(self.rule, low, high, at).scale, "scale")


@operator("dynamic_zero_point", OpKind.BROADCAST)
class DynamicZeroPoint(Operator):
    """The int8 value that stands for 0."""

    rule: str

    def compute(self, low: Tensor, high: Tensor) -> Tensor:
        def element(*at: Var) -> Expr:
            return _Grid.at(self.rule, low, high, at).zero_point.astype("int8")

        return te.compute(broadcast_shape(low.shape, high.shape), element, "zero_point")


@operator("dynamic_quantize", OpKind.BROADCAST)
class DynamicQuantize(Operator):
    """The values as int8, with the scale and the zero point that the same bounds give."""

    rule: str

    def compute(self, values: Tensor, low: Tensor, high: Tensor) -> Tensor:
        expect(values, "float32")

        def element(*at: Var) -> Expr:
            return _Grid.at(self.rule, low, high, at).stored(broadcast_element(values, at))

        return te.compute(broadcast_shape(values.shape, low.shape, high.shape), element, "quantize")


@operator("pad_with_zero_point", OpKind.INJECTIVE)
class PadWithZeroPoint(Operator):
    """An NHWC image, padded with a value that is known only at run time."""

    padding: tuple[int, int, int, int]  # top, left, bottom, right

    def compute(self, image: Tensor, zero_point: Tensor) -> Tensor:
        expect(image, rank=4)
        expect(zero_point, image.dtype)
        (samples, height, width, channels), (top, left, bottom, right) = image.shape, self.padding
        shape = (samples, top + height + bottom, left + width + right, channels)

        def element(n: Var, y: Var, x: Var, c: Var) -> Expr:
            fill = broadcast_element(zero_point, (n, y, x, c))
            return image.padded(n, y - top, x - left, c, fill=fill)

        return te.compute(broadcast_shape(shape, zero_point.shape), element, "pad")


@operator("remove_zero_point", OpKind.BROADCAST)
class RemoveZeroPoint(Operator):
    """The sums of a product, as if a zero point had first been taken from one of its operands:
    `sum((a - zero) * b) = sum(a * b) - zero * sum(b)`. `totals` are the sums of the other one."""

    operand: int = 0  # whose zero point it is: 0 for the input, and 1 for the weights

    def compute(self, sums: Tensor, zero_point: Tensor, totals: Tensor) -> Tensor:
        expect(sums, "int32")
        expect(totals, "int32")

        def element(*at: Var) -> Expr:
            zero = broadcast_element(zero_point, at).astype("int32")
            return broadcast_element(sums, at) - zero * broadcast_element(totals, at)

        shape = broadcast_shape(sums.shape, zero_point.shape, totals.shape)
        return te.compute(shape, element, "centred")
