"""Code for the value of a block."""

from __future__ import annotations

from tilewright.accel.errors import TilewrightError
from tilewright.compiler.host.codegen.builder import INDEX, Value
from tilewright.compiler.host.codegen.functions import EMITTERS, cast
from tilewright.compiler.host.codegen.scope import Scope
from tilewright.compiler.loops.expr import (
    Call,
    Cast,
    Const,
    Expr,
    Gather,
    Guarded,
    IndexValue,
    Load,
)
from tilewright.compiler.loops.index import Index


class Expressions:
    """Emits each node once. `faults` collects the messages of the checks made at run time."""

    def __init__(
        self, scope: Scope, faults: list[str], known: dict[Expr, Value] | None = None
    ) -> None:
        self._scope, self._faults, self._known = scope, faults, dict(known or {})

    def value(self, expr: Expr) -> Value:
        if expr not in self._known:
            self._known[expr] = self._emit(expr)
        return self._known[expr]

    def _emit(self, expr: Expr) -> Value:
        match expr:
            case Const():
                return self._scope.function.constant(expr.value, expr.dtype)
            case IndexValue():
                return cast(self._scope.index(expr.index), expr.dtype)
            case Load():
                return self._scope.load(expr.buffer, expr.indices)
            case Gather():
                return self._gather(expr)
            case Cast():
                return cast(self.value(expr.value), expr.dtype)
            case Call():
                return EMITTERS[expr.function](*[self.value(a) for a in expr.arguments])
            case Guarded():
                return self._guarded(expr)
        raise TilewrightError(f"a {type(expr).__name__} has no value here")

    def _side(self, expr: Expr, mask: Value | None = None) -> Value:
        """What one side of a condition computes is not available after it."""
        return Expressions(self._scope.masked(mask), self._faults, self._known).value(expr)

    def _guarded(self, expr: Guarded) -> Value:
        branch, mask = self._scope.conditions(expr.guards)

        def by_lane() -> Value:
            if mask is None:
                return self._side(expr.value)
            return mask.select(self._side(expr.value, mask), self._side(expr.otherwise, mask ^ 1))

        if branch is None:
            return by_lane()
        return self._scope.function.choose(branch, by_lane, lambda: self._side(expr.otherwise))

    def _gather(self, expr: Gather) -> Value:
        """A bad index is recorded and replaced, since threads cannot leave a kernel halfway."""
        scope, window = self._scope, self._scope.storage(expr.buffer).window
        extra, stride = scope.function.constant(0, INDEX), 1
        for axis in reversed(range(len(expr.indices))):
            index, extent = expr.indices[axis], expr.buffer.shape[axis]
            if isinstance(index, Expr):
                found = cast(self.value(index), INDEX)
                valid = found.within(extent)
                message = f"an index into '{expr.buffer.name}' is outside 0 to {extent - 1}"
                self._fault(valid ^ 1, message)
                extra = extra + valid.select(found, 0) * stride
            stride *= window.extents[axis]
        affine = [Index() if isinstance(index, Expr) else index for index in expr.indices]
        return scope.load(expr.buffer, affine, extra)

    def _fault(self, condition: Value, message: str) -> None:
        scope = self._scope
        self._faults.append(message)
        if scope.mask is not None:
            condition = condition & scope.mask
        with scope.function.when(condition.any_lane()):
            number = len(self._faults)
            scope.function.emit(f"store atomic i32 {number}, {scope.status} monotonic, align 4")
