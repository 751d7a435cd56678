"""Rewriting an expression, with the same values, in the few functions that the ALU has.

What is left: add, subtract, multiply, minimum, maximum, and, or, xor, less, shift_right,
leading_zeros of int32, rescales whose multiplier or shift is a number, and casts that wrap.
"""

from tilewright.accel.isa import Rounding
from tilewright.compiler.loops import te
from tilewright.compiler.loops.expr import Call, Cast, Expr, call, rewrite
from tilewright.compiler.loops.functions import rescale_function
from tilewright.compiler.loops.ranges import Range, Ranges
from tilewright.compiler.ops.arithmetic import rescale
from tilewright.tensorize_intrins.accelerator.alu.steps import refusal

_WORD_BITS = 32
_HIGH_SHIFT = 31
"""Where a double rounding rounds first."""


def number_of(expr: Expr, ranges: Ranges) -> int | None:
    """Its value, if it has only one."""
    low, high = ranges[expr]
    return low if low == high else None


def in_primitives(expr: Expr, ranges: Ranges) -> Expr:
    """`ranges` learns the bounds of each replacement, which its own parts would not show."""
    expander = _Expander(ranges)

    def rule(node: Expr) -> Expr:
        expanded = node if number_of(node, ranges) is not None else expander.expand(node)
        if expanded is node:
            return node
        ranges.assume(expanded, ranges[node])
        return expanded.astype(node.dtype)

    return rewrite(expr, rule)


def _wide(expr: Expr) -> Expr:
    return expr if expr.dtype == "int64" else expr.astype("int32")


def _not(condition: Expr) -> Expr:
    return 1 - condition.astype("int32")


def _is_zero(word: Expr) -> Expr:
    """Only zero has 32 leading zeros."""
    return call("leading_zeros", word) >> 5


class _Expander:
    """Each method gives the value of a node exactly, in a type that is at least as wide."""

    def __init__(self, ranges: Ranges) -> None:
        self._ranges = ranges

    def expand(self, node: Expr) -> Expr:
        match node:
            case Cast(value, "bool") if not self._ranges[value].fits("bool"):
                return _not(_is_zero(self._word(value)))
            case Call("negative", (value,)):
                return value * -1
            case Call("abs", (value,)):
                return te.maximum(_wide(value), _wide(value) * -1).astype(node.dtype)
            case Call("xor", (value, one)) if node.dtype == "bool" and self._number(one) == 1:
                return _not(value)
            case Call("less", (a, b)) if self._is_followed_by_word(a):
                return _not(self._at_most(b, a))  # Only the right side can be a number.
            case Call("less_equal", (a, b)):
                return self._at_most(a, b)
            case Call("equal", (a, b)):
                return _is_zero(self._word(a) ^ self._word(b))
            case Call("select", (condition, then, otherwise)):
                gap = _wide(then) - _wide(otherwise)
                return gap * condition.astype(gap.dtype) + _wide(otherwise)
            case Call("shift_left", (value, bits)):
                return self._shifted_left(value, bits)
            case Call("leading_zeros", (value,)) if node.dtype != "int32":
                return self._leading_zeros(value)
            case Call("divide" | "divide_rounded"):
                return self._quotient(node)
            case Call(function, (_, multiplier, shift)) if function.startswith("rescale"):
                if self._number(multiplier) is None and self._number(shift) is None:
                    return self._rescaled_in_two_steps(node)
        return node

    def _number(self, expr: Expr) -> int | None:
        return number_of(expr, self._ranges)

    def _word(self, expr: Expr) -> Expr:
        if not self._ranges[expr].fits("int32"):
            raise refusal("it tests a value that may need more than the 32 bits of a lane")
        return expr.astype("int32")

    def _at_most(self, a: Expr, b: Expr) -> Expr:
        return _wide(a) < _wide(b) + 1 if self._is_followed_by_word(b) else _not(b < a)

    def _is_followed_by_word(self, expr: Expr) -> bool:
        number = self._number(expr)
        return number is not None and number < Range.of_dtype("int32").high

    def _shifted_left(self, value: Expr, bits: Expr) -> Expr:
        """The ALU only shifts right, but it multiplies first."""
        wide, counts = value.astype("int64"), self._ranges[bits]
        if counts.low == counts.high and counts.within(0, 62):
            return (wide * (1 << counts.low)).astype(value.dtype)
        if counts.within(0, 30):
            return (wide * (1 << 30) >> 30 - bits.astype("int64")).astype(value.dtype)
        if counts.within(0, 31):  # 2**31 is no multiplier, but its negative is.
            negated = (_wide(value) * -1).astype("int64")
            return (negated * -(1 << 31) >> 31 - bits.astype("int64")).astype(value.dtype)
        raise refusal("it shifts left by a count that may lie outside 0 to 31")

    def _leading_zeros(self, value: Expr) -> Expr:
        count = call("leading_zeros", self._word(value))
        if value.dtype != "int64":
            bits = 16 if value.dtype == "int16" else 8
            return te.maximum(count - (_WORD_BITS - bits), 0)
        if self._ranges[value].low >= 0:
            return count + _WORD_BITS
        return count + te.minimum(count, 1) * _WORD_BITS

    def _quotient(self, node: Call) -> Expr:
        """As a product with the divisor's reciprocal, if one of 31 bits is always close enough."""
        dividend, divisor = node.arguments[0].astype("int64"), self._number(node.arguments[1])
        if divisor is None or divisor <= 0 or self._ranges.may_wrap(node):
            raise refusal("it divides by something other than a positive constant")
        bounds, is_rounded = self._ranges[dividend], node.function == "divide_rounded"
        bits = (divisor - 1).bit_length()
        if divisor == 1 << bits:
            if is_rounded:
                return rescale(dividend, 1, bits, Rounding.AWAY)
            if bounds.low < 0:
                dividend = dividend + (dividend >> 63 & divisor - 1)
                self._ranges.assume(dividend, Range(bounds.low, max(bounds.high, divisor)))
            return dividend >> bits
        shift = 30 + bits
        multiplier = (1 << shift) // divisor + 1
        # The error must stay below the gap to the next quotient, or to the next tie.
        error = (multiplier * divisor - (1 << shift)) * bounds.magnitude
        if shift > 62 or error * (2 if is_rounded else 1) >= 1 << shift:
            raise refusal(f"its division by {divisor} needs a reciprocal of more than 31 bits")
        if is_rounded:
            return rescale(dividend, multiplier, shift, Rounding.AWAY)
        rounded_down = dividend * multiplier >> shift
        return rounded_down + (dividend < 0).astype("int64") if bounds.low < 0 else rounded_down

    def _rescaled_in_two_steps(self, node: Call) -> Expr:
        """An instruction has one operand to spare, for the multiplier or for the shift."""
        value, multiplier, shift = node.arguments
        product, shifts = value * multiplier, self._ranges[shift]
        if self._ranges[product].fits("int32"):
            return call(node.function, product, 1, shift)
        if node.function == rescale_function(Rounding.DOUBLE):
            if shifts.low < _HIGH_SHIFT:
                product = self._shifted_left(value, te.maximum(_HIGH_SHIFT - shift, 0)) * multiplier
            if self._ranges.may_wrap(product):
                raise refusal("its rescale may need more than the 32 bits of a lane")
            high = product + (1 << _HIGH_SHIFT - 1) >> _HIGH_SHIFT
            return rescale(high, 1, te.maximum(shift - _HIGH_SHIFT, 0), Rounding.AWAY)
        # Bits that lie two places below the cut only break ties, so one bit can stand for them all.
        dropped = min(shifts.low - 2, _HIGH_SHIFT)
        if dropped < 1 or self._ranges.may_wrap(product):
            raise refusal("its rescale may need more than the 32 bits of a lane")
        sticky = te.minimum(product & (1 << dropped) - 1, 1)
        return call(node.function, product >> dropped | sticky, 1, shift - dropped)
