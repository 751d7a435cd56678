"""From an expression to steps, with as much of it in each step as an instruction holds.

A lane keeps the low 32 bits of a value. Sums, products and bitwise functions need no more than
that. Comparisons, right shifts and rescales need the whole value: either its range fits a lane, or
they join the step that makes it, inside which nothing is cut.
"""

from collections import Counter
from typing import NamedTuple

from tilewright.accel.fixed_point import MAX_SHIFT
from tilewright.accel.isa import AluOp, AluRounding, Storage
from tilewright.accel.timing import TABLE_ENTRIES
from tilewright.compiler.loops.expr import Call, Cast, Expr, Gather, Guarded, Load, Reduce, walk
from tilewright.compiler.loops.ranges import Range, Ranges
from tilewright.tensorize_intrins.accelerator.alu.primitives import in_primitives, number_of
from tilewright.tensorize_intrins.accelerator.alu.steps import (
    STORAGE,
    Earlier,
    Input,
    Source,
    Step,
    Store,
    constant,
    refusal,
)

_SHORT = Range(-(1 << 16), (1 << 16) - 1)
"""What `zero`, `low` and `high` hold."""

_OPS = {
    "add": AluOp.ADD,
    "subtract": AluOp.SUBTRACT,
    "multiply": AluOp.MULTIPLY,
    "minimum": AluOp.MINIMUM,
    "maximum": AluOp.MAXIMUM,
    "and": AluOp.AND,
    "or": AluOp.OR,
    "xor": AluOp.XOR,
    "less": AluOp.LESS,
}
_NARROW_BITS = {"int8": 8, "uint8": 8, "int16": 16}


class _Value(NamedTuple):
    """A step that is not yet in the list, so that its reader may still add to it."""

    step: Step
    is_exact: bool
    """Whether its result, before that is cut to 32 bits, is the value. If not, its low bits are."""


def steps_of(expr: Expr, ranges: Ranges, has_tables: bool) -> tuple[Step, ...]:
    """The last ones store the result. A fold comes right after the steps that it needs. If the
    design `has_tables` in its lanes, a last lookup of a byte by a byte takes no step."""
    expr = in_primitives(expr, ranges)
    if has_tables and isinstance(expr, Gather) and (key := _byte_key(expr, ranges)):
        *earlier, last = _Fuser(key, ranges).finish(is_long=False)
        return (*earlier, last._replace(table=_input(expr)))
    is_long = expr.dtype == "int64"
    if is_long and isinstance(expr, Cast):
        expr = expr.value
    return _Fuser(expr, ranges).finish(is_long)


def _byte_key(lookup: Gather, ranges: Ranges) -> Expr | None:
    if lookup.buffer.shape != (TABLE_ENTRIES,) or lookup.dtype not in ("int8", "uint8"):
        return None
    match lookup.children:
        case (Call("add", (Cast(key), offset)),) if key.dtype == "int8":
            is_wide = offset.dtype not in _NARROW_BITS
            return key if is_wide and number_of(offset, ranges) == TABLE_ENTRIES // 2 else None
    return None


def _input(read: Load | Gather) -> Input:
    return Input(read.buffer.name, STORAGE[read.dtype])


def _reread(expr: Expr) -> Input | None:
    """A cast of a stored byte to the other type of byte is only another way to read it."""
    match expr:
        case Cast(Load() as load) if {expr.dtype, load.dtype} == {"int8", "uint8"}:
            return Input(load.buffer.name, STORAGE[expr.dtype])
    return None


def _as_square(step: Step) -> Step:
    """A product of an operand with itself reads it once."""
    is_square = step.op == AluOp.MULTIPLY and step.a == step.b
    return step._replace(op=AluOp.SQUARE, b=0) if is_square else step


def _low_bits(number: int) -> int:
    return (number + (1 << 31)) % (1 << 32) - (1 << 31)


def _is_short(number: int) -> bool:
    return _SHORT.low <= number <= _SHORT.high


def _too_wide(function: str) -> Exception:
    return refusal(f"an operand of its '{function}' may need more than the 32 bits of a lane")


class _Fuser:
    def __init__(self, root: Expr, ranges: Ranges) -> None:
        self._root, self._ranges = root, ranges
        self._readers = Counter(child for node in walk(root) for child in node.children)
        self._values: dict[Expr, _Value] = {}
        self._steps: dict[Step, Earlier] = {}

    def finish(self, is_long: bool) -> tuple[Step, ...]:
        """An int64 result is written as its low bytes, and then its sign if that can be set. The
        emitter clears it first."""
        root, bounds = self._root, self._ranges[self._root]
        if not bounds.fits("int32"):
            raise refusal("its result may need more than the 32 bits of a lane")
        if is_long and bounds.low < 0:
            word = self._operand(root)
            sign = Step(word, shift=31, store=Store(Storage.INT32, offset=4))
            return self._needed_for([Step(word, store=Store(Storage.INT32)), sign])
        dtype = root.dtype
        if is_long:
            dtype = next(name for name in ("uint8", "int16", "int32") if bounds.fits(name))
        # A store keeps the low bits, which is all that wrapping into its type would do.
        step = (self._unwrapped(root) if dtype == root.dtype else self._value(root)).step
        return self._needed_for([step._replace(store=Store(STORAGE[dtype]))])

    def _needed_for(self, stores: list[Step]) -> tuple[Step, ...]:
        listed = [*self._steps, *stores]
        moved: dict[Source | int | None, Earlier] = {}
        kept: list[Step] = []

        def keep(position: int) -> None:
            step = listed[position]
            for source in step.sources:
                if isinstance(source, Earlier) and source not in moved:
                    keep(source.position)
            moved[Earlier(position)] = Earlier(len(kept))
            kept.append(step._replace(a=moved.get(step.a, step.a), b=moved.get(step.b, step.b)))

        folds = [position for position, step in enumerate(listed) if step.folds]
        assert len(folds) <= 1
        for position in dict.fromkeys([*folds, *range(len(self._steps), len(listed))]):
            keep(position)
        return tuple(kept)

    def _number(self, expr: Expr) -> int | None:
        return number_of(expr, self._ranges)

    def _fits(self, expr: Expr) -> bool:
        return self._ranges[expr].fits("int32")

    def _listed(self, step: Step) -> Source:
        if step.is_copy and step.a is not None:
            return step.a
        return self._steps.setdefault(step, Earlier(len(self._steps)))

    def _operand(self, expr: Expr) -> Source:
        return self._listed(self._value(expr).step)

    def _second_operand(self, expr: Expr) -> Source | int:
        number = self._number(expr)
        return self._operand(expr) if number is None else _low_bits(number)

    def _copy_of(self, expr: Expr) -> _Value:
        """A new step, with all of its stages free."""
        return _Value(Step(self._operand(expr)), self._fits(expr))

    def _value(self, expr: Expr) -> _Value:
        if reread := _reread(expr):
            return _Value(Step(reread), True)
        if expr not in self._values:
            step, is_exact = self._unwrapped(expr)
            if self._ranges.may_wrap(expr) and self._number(expr) is None:
                is_exact = False
                if expr.dtype in _NARROW_BITS:
                    step, is_exact = self._wrapped(step, expr.dtype), True
            is_exact |= step.ends_at_op and self._fits(expr)
            # Each reader of a value too wide for a lane has to compute it again.
            if self._readers[expr] > 1 and (self._fits(expr) or step.folds or not is_exact):
                step, is_exact = Step(self._listed(step)), self._fits(expr)
            self._values[expr] = _Value(step, is_exact)
        return self._values[expr]

    def _wrapped(self, step: Step, dtype: str) -> Step:
        if dtype == "uint8":
            return Step(self._listed(step), AluOp.AND, 0xFF)
        spare_bits = 32 - _NARROW_BITS[dtype]
        at_the_top = Step(self._listed(step), multiplier=1 << spare_bits)
        return Step(self._listed(at_the_top), shift=spare_bits)

    def _unwrapped(self, expr: Expr) -> _Value:
        """Its last operation, as if its type had no limits."""
        if (number := self._number(expr)) is not None:
            if _is_short(number):
                return _Value(constant(number), True)
            return _Value(Step(self._listed(constant(0)), b=_low_bits(number)), False)
        match expr:
            case Load():
                return _Value(Step(_input(expr)), True)
            case Guarded(_, Load() as load, otherwise):
                padded = Step(_input(load), fill=self._fill(otherwise))
                return _Value(Step(self._listed(padded)), True)
            case Cast(value):
                return self._value(value)
            case Gather():
                return self._gathered(expr)
            case Reduce():
                return self._folded(expr)
        assert isinstance(expr, Call)
        return self._called(expr)

    def _fill(self, expr: Expr) -> int:
        number = self._number(expr)
        if number is None or not _is_short(number):
            raise refusal("it pads with something other than a constant of 17 bits")
        return number

    def _gathered(self, expr: Gather) -> _Value:
        (key,), table = expr.children, expr.buffer
        # The host reports an index that is out of range, and the ALU could not.
        if not self._ranges[key].within(0, table.shape[0] - 1):
            raise refusal("an index into its table may lie outside it")
        index = self._operand(key)
        if isinstance(index, Input):
            index = self._steps.setdefault(Step(index), Earlier(len(self._steps)))
        return _Value(Step(index, AluOp.GATHER, _input(expr)), True)

    def _folded(self, fold: Reduce) -> _Value:
        if fold.reducer == "multiply" or (fold.reducer, fold.dtype) == ("add", "bool"):
            raise refusal(f"it cannot reduce {fold.dtype} by '{fold.reducer}'")
        if fold.reducer != "add" and not self._fits(fold.term):
            raise _too_wide(fold.reducer)
        return _Value(Step(self._operand(fold.term), _OPS[fold.reducer], folds=True), False)

    def _called(self, expr: Call) -> _Value:
        function, (a, *others) = expr.function, expr.arguments
        if function == "leading_zeros":
            return _Value(Step(self._operand(a), AluOp.LEADING_ZEROS), True)
        if function == "shift_right":
            return self._shifted(a, others[0])
        if function.startswith("rescale"):
            return self._rescaled(expr)
        if function not in _OPS:
            raise refusal(f"it has no '{function}'")
        (b,) = others
        if self._number(a) is not None and function not in ("subtract", "less"):
            a, b = b, a
        left, right = self._number(a), self._number(b)
        if function == "subtract" and left is not None:
            return self._subtracted_from(left, b)
        if function in ("add", "subtract") and right is not None:
            return self._plus(a, right if function == "add" else -right, self._fits(expr))
        if function == "multiply" and right is not None:
            return self._times(a, right)
        if function in ("minimum", "maximum") and right is not None:
            return self._clamped(function, a, right)
        both_fit = self._fits(a) and self._fits(b)
        if function in ("minimum", "maximum", "less") and not both_fit:
            raise _too_wide(function)
        step = Step(self._operand(a), _OPS[function], self._second_operand(b))
        return _Value(_as_square(step), function == "multiply" and both_fit)

    def _plus(self, expr: Expr, number: int, sum_fits: bool) -> _Value:
        step, is_exact = value = self._value(expr)
        if number == 0:
            return value
        if self._fits(expr) and (step.clamp or not is_exact):
            step, is_exact = self._copy_of(expr)
        # Adding in `op` leaves the rescale free, but only `zero` is added without wrapping.
        if not (step.is_copy and sum_fits) and not step.clamp and _is_short(step.zero + number):
            return _Value(step._replace(zero=step.zero + number), is_exact)
        return _Value(Step(self._operand(expr), b=_low_bits(number)), False)

    def _subtracted_from(self, number: int, expr: Expr) -> _Value:
        if not _is_short(number):
            return _Value(Step(self._operand(expr), b=_low_bits(-number), multiplier=-1), False)
        step, is_exact = self._times(expr, -1)
        return _Value(step._replace(zero=number), is_exact)

    def _times(self, expr: Expr, number: int) -> _Value:
        """The step that it gives ends at its product."""
        step, is_exact = self._value(expr)
        product = step.multiplier * number
        joins = step.ends_at_product and step.has_multiplier and product == _low_bits(product)
        if not joins or (self._fits(expr) and not is_exact):
            (step, is_exact), product = self._copy_of(expr), number
        factor = _low_bits(product)
        return _Value(step._replace(multiplier=factor), is_exact and factor == product)

    def _clamped(self, function: str, expr: Expr, bound: int) -> _Value:
        """An instruction clamps both ends or neither."""
        low, high = self._ranges[expr]
        if bound >= high if function == "minimum" else bound <= low:
            return self._value(expr)
        limits = {"minimum": _SHORT.high, "maximum": _SHORT.low, function: bound}
        inner = expr
        if isinstance(expr, Call) and {expr.function, function} == limits.keys():
            other = self._number(expr.arguments[1])
            if other is not None and (self._readers[expr] == 1 or not self._fits(expr)):
                inner, limits[expr.function] = expr.arguments[0], other
        least, most = limits["maximum"], limits["minimum"]
        has_both_ends = inner is not expr or (
            low >= least if function == "minimum" else high <= most
        )
        if has_both_ends and _SHORT.low <= least <= most <= _SHORT.high:
            step, is_exact = self._value(inner)
            if step.clamp or not is_exact:
                step, is_exact = self._copy_of(inner)
            if is_exact:
                return _Value(step._replace(clamp=(least, most)), True)
        if not self._fits(expr) or bound != _low_bits(bound):
            raise _too_wide(function)
        return _Value(Step(self._operand(expr), _OPS[function], bound), True)

    def _shifted(self, expr: Expr, bits: Expr) -> _Value:
        """`(x + half) >> bits` is one rounding shift."""
        count, rounding = self._number(bits), AluRounding.FLOOR
        if count and 0 < count <= MAX_SHIFT and isinstance(expr, Call) and expr.function == "add":
            is_own = self._readers[expr] == 1 and not self._ranges.may_wrap(expr)
            if is_own and self._number(expr.arguments[1]) == 1 << count - 1:
                expr, rounding = expr.arguments[0], AluRounding.UP
        step, is_exact = self._value(expr)
        takes_operand = step == Step(step.a, multiplier=step.multiplier)
        if not (is_exact and step.ends_at_product and (count is not None or takes_operand)):
            step, is_exact = self._copy_of(expr)
        if not is_exact:
            raise _too_wide("shift_right")
        return self._with_shift(step, bits, rounding)

    def _rescaled(self, expr: Call) -> _Value:
        value, multiplier, bits = expr.arguments
        if not (self._fits(value) and self._fits(multiplier)):
            raise _too_wide(expr.function)
        step, factor = self._value(value).step, self._number(multiplier)
        if not step.ends_at_op or factor is None or self._number(bits) is None:
            step = Step(self._operand(value))
        if factor is None:
            step = _as_square(step._replace(op=AluOp.MULTIPLY, b=self._operand(multiplier)))
        else:
            step = step._replace(multiplier=factor)
        rounding = AluRounding[expr.function.removeprefix("rescale_").upper()]
        return self._with_shift(step, bits, rounding)

    def _with_shift(self, step: Step, bits: Expr, rounding: AluRounding) -> _Value:
        if not self._ranges[bits].within(0, MAX_SHIFT):
            raise refusal(f"it shifts right by a count that may lie outside 0 to {MAX_SHIFT}")
        if (count := self._number(bits)) is not None:
            return _Value(step._replace(shift=count, rounding=rounding), True)
        return _Value(step._replace(op=AluOp.SHIFT, b=self._operand(bits), rounding=rounding), True)
