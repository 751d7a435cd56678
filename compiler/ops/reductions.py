"""Operators that fold axes away."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from tilewright.accel.errors import TilewrightError, did_you_mean
from tilewright.compiler.graph.operator import Operator, OpKind, operator
from tilewright.compiler.loops import te
from tilewright.compiler.loops.algorithms import Rows, Scan
from tilewright.compiler.loops.expr import Expr, call
from tilewright.compiler.loops.index import Var
from tilewright.compiler.loops.te import Tensor
from tilewright.compiler.ops.movement import resolve_axis
from tilewright.compiler.ops.shapes import broadcast_element

REDUCERS = {"sum": "add", "mean": "add", "product": "multiply", "max": "maximum", "min": "minimum"}


def fold(
    reducer: str,
    values: Tensor,
    axes: Sequence[int],
    *,
    name: str,
    keep_dims: bool = True,
    term: Callable[[Expr], Expr] = lambda element: element,
    finish: Callable[[Expr], Expr] = lambda total: total,
) -> Tensor:
    """`finish` of the reduction over `axes` of each element's `term`."""

    def each(*at: Var) -> Expr:
        return term(values[at])

    return fold_elements(
        reducer, values.shape, each, axes, name=name, keep_dims=keep_dims, finish=finish
    )


def fold_elements(
    reducer: str,
    shape: Sequence[int],
    term: Callable[..., Expr],
    axes: Sequence[int],
    *,
    name: str,
    keep_dims: bool = True,
    finish: Callable[[Expr], Expr] = lambda total: total,
) -> Tensor:
    """As `fold`, with a `term` for each index of `shape`."""
    chosen = sorted({resolve_axis(axis, len(shape)) for axis in axes})
    folded = {axis: te.reduce_axis(shape[axis], f"k{axis}") for axis in chosen}
    kept = [axis for axis in range(len(shape)) if keep_dims or axis not in folded]

    def element(*at: Var) -> Expr:
        indices = dict(zip(kept, at, strict=True)) | folded
        each = term(*(indices[axis] for axis in range(len(shape))))
        return finish(te.reduce(reducer, each, list(folded.values())) if folded else each)

    return te.compute([1 if axis in folded else shape[axis] for axis in kept], element, name)


@operator("reduce", OpKind.REDUCTION)
class Reduce(Operator):
    """The sum, mean, product, max or min over some axes."""

    function: str
    axes: tuple[int, ...]
    keep_dims: bool = False

    @property
    def labels(self) -> tuple[str, ...]:
        return (f"reduce_{self.function}",)

    def compute(self, values: Tensor) -> Tensor:
        if self.function not in REDUCERS:
            hint = did_you_mean(self.function, REDUCERS)
            raise TilewrightError(f"unknown reduction '{self.function}'.{hint}")
        axes = {resolve_axis(axis, len(values.shape)) for axis in self.axes}
        count = math.prod(values.shape[axis] for axis in axes)
        return fold(
            REDUCERS[self.function],
            values,
            self.axes,
            name=self.function,
            keep_dims=self.keep_dims,
            finish=lambda total: total / count if self.function == "mean" else total,
        )


@operator("arg_max", OpKind.OPAQUE)
class ArgMax(Operator):
    """Where the largest (or `smallest`) value is along an axis: the first, or `last`, of equals."""

    axis: int = -1
    keep_dims: bool = False
    dtype: str = "int64"
    smallest: bool = False
    last: bool = False

    @property
    def labels(self) -> tuple[str, ...]:
        return ("arg_min" if self.smallest else "arg_max",)

    def compute(self, values: Tensor) -> Tensor:
        axis = resolve_axis(self.axis, len(values.shape))
        best = fold("minimum" if self.smallest else "maximum", values, (axis,), name="best")
        losing = 0 if self.last else values.shape[axis] - 1

        def candidate(*at: Var) -> Expr:
            wins = call("equal", values[at], broadcast_element(best, at))
            return te.where(wins, te.index_value(at[axis]), losing)

        return fold(
            "maximum" if self.last else "minimum",
            te.compute(values.shape, candidate, "candidates"),
            (axis,),
            name="position",
            keep_dims=self.keep_dims,
            finish=lambda position: position.astype(self.dtype),
        )

    def for_accelerator(self, *inputs: Tensor) -> Tensor | None:
        """One reduction, of keys that hold a value above its position."""
        (values,) = inputs
        if values.dtype == "int64" or "float" in values.dtype:
            return None
        axis = resolve_axis(self.axis, len(values.shape))
        count, later = values.shape[axis], values.shape[axis + 1 :]
        narrow = next((t for t in ("uint8", "int16") if count - 1 <= np.iinfo(t).max), "int32")
        positions = te.constant(np.arange(count, dtype=narrow), "positions")
        bits = max((count - 1).bit_length(), 8)
        rank = self._ranks(values, axis, bits)
        # The ALU writes int64 an element at a time, which must not slow the reduction down.
        widens_later = self.dtype == "int64" and math.prod(later) > 1
        k = te.reduce_axis(count)

        def position(*at: Var) -> Expr:
            each = (*at[:axis], k, *at[len(at) - len(later) :])
            key = rank(each) + positions[k].astype("int32")
            winner = te.reduce("maximum" if self.last else "minimum", key, k)
            low_bits = winner.astype("uint8") if bits == 8 else winner & (1 << bits) - 1
            return low_bits.astype(narrow if widens_later else self.dtype)

        shape = (*values.shape[:axis], *[1] * self.keep_dims, *later)
        found = te.compute(shape, position, "position")
        if widens_later:
            return te.compute(shape, lambda *at: found[at].astype("int64"), "wide")
        return found

    def _ranks(self, values: Tensor, axis: int, bits: int) -> Callable[[tuple[Var, ...]], Expr]:
        """Multiples of `2**bits`, of which the best value has the least, or with `last` the
        greatest. Values that leave a key no room are only told from the best."""
        step = (-1 if self.last else 1) << bits
        if 8 * values.item_bytes + bits < 32:
            return lambda at: values[at].astype("int32") * (step if self.smallest else -step)
        best = fold("minimum" if self.smallest else "maximum", values, (axis,), name="best")

        def rank(at: tuple[Var, ...]) -> Expr:
            own, winner = values[at], broadcast_element(best, at)
            return (winner < own if self.smallest else own < winner).astype("int32") * step

        return rank


@operator("cumulative_sum", OpKind.REDUCTION)
class CumulativeSum(Operator):
    """The sum of the elements up to (or, in `reverse`, from) each one along an axis."""

    axis: int
    exclusive: bool = False
    reverse: bool = False

    def compute(self, values: Tensor) -> Tensor:
        axis = resolve_axis(self.axis, len(values.shape))
        if values.dtype == "bool":
            raise TilewrightError("it cannot add booleans; cast them to integers first")
        k = te.reduce_axis(values.shape[axis])

        def element(*at: Var) -> Expr:
            # The farthest element comes first, so that floats round as in a running sum.
            distance = k.extent - 1 - k + self.exclusive
            source = at[axis] + distance if self.reverse else at[axis] - distance
            return te.sum(values.padded(*at[:axis], source, *at[axis + 1 :], fill=0), k)

        return te.compute(values.shape, element, "running")

    def algorithm(self, *inputs: Tensor) -> Scan:
        shape = inputs[0].shape
        rows = Rows.along(shape, resolve_axis(self.axis, len(shape)))
        return Scan(rows, self.exclusive, self.reverse)
