"""Operators that pick elements by their order."""

from tilewright.accel.errors import TilewrightError
from tilewright.compiler.graph.operator import Operator, OpKind, operator
from tilewright.compiler.loops import te
from tilewright.compiler.loops.algorithms import Rows, Sorting
from tilewright.compiler.loops.expr import Expr, call
from tilewright.compiler.loops.index import Var
from tilewright.compiler.loops.te import Tensor
from tilewright.compiler.ops.movement import from_the_start, resolve_axis


def positions_in_order(
    values: Tensor, axis: int, descending: bool, count: int | None = None
) -> Tensor:
    """Of the first `count` values along an axis, or all. Each is ranked against every other."""
    axis = resolve_axis(axis, len(values.shape))
    k = te.reduce_axis(values.shape[axis])

    def along(at: tuple[Var, ...]) -> tuple[Var, ...]:
        return (*at[:axis], k, *at[axis + 1 :])

    def goes_before(a: Expr, b: Expr) -> Expr:
        low, high = (b, a) if descending else (a, b)
        if "float" not in values.dtype:
            return low < high
        return call("equal", low, low) & ~(high <= low)  # which puts NaN above every number

    def rank(*at: Var) -> Expr:
        own, other = values[at], values[along(at)]
        is_earlier = te.index_value(k) < te.index_value(at[axis])
        is_ahead = goes_before(other, own) | (is_earlier & ~goes_before(own, other))
        return te.sum(is_ahead.astype("int32"), k)

    ranks = te.compute(values.shape, rank, "ranks")

    def position(*at: Var) -> Expr:
        found = call("equal", ranks[along(at)], te.index_value(at[axis]))
        return te.max(te.where(found, te.index_value(k), 0), k).astype("int64")

    shape = (*values.shape[:axis], k.extent if count is None else count, *values.shape[axis + 1 :])
    return te.compute(shape, position, "positions")


def sorting_of(
    values: Tensor,
    axis: int,
    descending: bool,
    count: int | None = None,
    gives_positions: bool = True,
) -> Sorting:
    """The algorithm for `positions_in_order`, or for the values at those positions."""
    rows = Rows.along(values.shape, resolve_axis(axis, len(values.shape)))
    return Sorting(rows, count or rows.length, 8 * values.item_bytes, descending, gives_positions)


@operator("top_k", OpKind.OPAQUE)
class TopK(Operator):
    """The positions of the `count` largest (or `smallest`) values along an axis, best first, and
    the earlier of equals first. NaN is above every number."""

    count: int
    axis: int = -1
    smallest: bool = False

    def compute(self, values: Tensor) -> Tensor:
        length = values.shape[resolve_axis(self.axis, len(values.shape))]
        if self.count > length:
            raise TilewrightError(f"cannot take {self.count} of {length} values")
        return positions_in_order(values, self.axis, not self.smallest, self.count)

    def algorithm(self, *inputs: Tensor) -> Sorting:
        return sorting_of(inputs[0], self.axis, not self.smallest, self.count)


@operator("gather_elements", OpKind.OPAQUE)
class GatherElements(Operator):
    """`numpy.take_along_axis`. An index outside the axis is an error at run time."""

    axis: int = 0

    def compute(self, data: Tensor, indices: Tensor) -> Tensor:
        axis = resolve_axis(self.axis, len(data.shape))
        pairs = enumerate(zip(indices.shape, data.shape, strict=False))
        if len(indices.shape) != len(data.shape) or any(i > n for a, (i, n) in pairs if a != axis):
            raise TilewrightError(f"indices {list(indices.shape)} do not fit {list(data.shape)}")

        def element(*at: Var) -> Expr:
            index = from_the_start(indices[at], data.shape[axis])
            return data[(*at[:axis], index, *at[axis + 1 :])]

        return te.compute(indices.shape, element, "gathered")
