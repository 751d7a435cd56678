"""Doing 64-bit arithmetic in 32 bits wherever the ranges of its values allow.

Requantisation is written in int64 so that it is always exact. Most layers stay far from those
limits, and vectors of int32 hold twice the lanes and have the faster multipliers.
"""

from dataclasses import replace

from tilewright.accel.isa import Rounding
from tilewright.compiler.loops import te
from tilewright.compiler.loops.expr import Call, Cast, Const, Expr, walk, with_children
from tilewright.compiler.loops.functions import rescale_function
from tilewright.compiler.loops.kernel import Kernel
from tilewright.compiler.loops.ranges import Ranges
from tilewright.compiler.loops.stmt import Block, Stmt, transform

_SAME_IN_ANY_WIDTH = frozenset({"add", "subtract", "multiply", "minimum", "maximum"})


def narrow(kernel: Kernel) -> Kernel:
    ranges = Ranges(kernel)

    def rule(stmt: Stmt) -> tuple[Stmt]:
        if isinstance(stmt, Block) and any(map(_is_wide_call, walk(stmt.value))):
            return (replace(stmt, value=_narrowed(stmt.value, ranges, {})),)
        return (stmt,)

    return replace(kernel, body=transform(kernel.body, rule))


def _is_wide_call(expr: Expr) -> bool:
    return isinstance(expr, Call) and expr.dtype == "int64"


def _narrowed(expr: Expr, ranges: Ranges, done: dict[Expr, Expr]) -> Expr:
    if expr not in done:
        parts = [_narrowed(child, ranges, done) for child in expr.children]
        result = with_children(expr, parts) if parts else expr
        if isinstance(expr, Call) and _is_wide_call(expr):
            if expr.function.startswith("rescale"):
                result = _rescale(expr, parts, ranges) or result
            elif expr.function in _SAME_IN_ANY_WIDTH and all(
                ranges[node].fits("int32") for node in (expr, *expr.arguments)
            ):
                result = Cast(Call(expr.function, tuple(map(_int32, parts)), "int32"), "int64")
        done[expr] = result
    return done[expr]


def _int32(expr: Expr) -> Expr:
    if isinstance(expr, Const):
        return Const(expr.value, "int32")
    return (
        expr.value
        if isinstance(expr, Cast) and expr.value.dtype == "int32"
        else Cast(expr, "int32")
    )


def _rescale(expr: Call, parts: list[Expr], ranges: Ranges) -> Expr | None:
    value, multiplier, shift = (ranges[argument] for argument in expr.arguments)
    if not (value.fits("int32") and multiplier.fits("int32") and 0 <= shift.low <= shift.high < 63):
        return None
    wide = tuple(Cast(_int32(part), "int64") for part in parts)
    two_steps = expr.function == rescale_function(Rounding.DOUBLE) and shift.low >= 31
    if not two_steps or value.magnitude >= 1 << 30:
        return Call(f"bounded_{expr.function}", wide, "int64")
    high = Call("doubling_high_multiply", (wide[0].value, wide[1].value), "int32")
    bits = wide[2].value - 31
    half = te.const(1, "int32") << (bits - 1)  # a shift by -1 gives 0
    return Cast((high + te.where(high < 0, te.maximum(half - 1, 0), half)) >> bits, "int64")
