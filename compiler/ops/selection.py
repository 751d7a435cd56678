"""Operators that pick elements by their order."""

from tilewright.accel.errors import TilewrightError
from tilewright.compiler.graph.operator import Operator, OpKind, operator
from tilewright.compiler.loops import te
from tilewright.compiler.loops.expr import Expr, call
from tilewright.compiler.loops.index import Var
from tilewright.compiler.loops.te import Tensor
from tilewright.compiler.ops.movement import from_the_start, resolve_axis


@operator("top_k", OpKind.OPAQUE)
class TopK(Operator):
    """The positions of the `count` largest (or `smallest`) values along an axis, best first, and
    the earlier of equals first. Each value is ranked against every other."""

    count: int
    axis: int = -1
    smallest: bool = False

    def compute(self, values: Tensor) -> Tensor:
        axis = resolve_axis(self.axis, len(values.shape))
        if self.count > values.shape[axis]:
            raise TilewrightError(f"cannot take {self.count} of {values.shape[axis]} values")
        k = te.reduce_axis(values.shape[axis])

        def along(at: tuple[Var, ...]) -> tuple[Var, ...]:
            return (*at[:axis], k, *at[axis + 1 :])

        def rank(*at: Var) -> Expr:
            own, other = values[at], values[along(at)]
            ties = call("equal", own, other) & (te.index_value(k) < te.index_value(at[axis]))
            return te.sum(
                ((other < own if self.smallest else own < other) | ties).astype("int32"), k
            )

        ranks = te.compute(values.shape, rank, "ranks")

        def position(*at: Var) -> Expr:
            found = call("equal", ranks[along(at)], te.index_value(at[axis]))
            return te.max(te.where(found, te.index_value(k), 0), k).astype("int64")

        shape = (*values.shape[:axis], self.count, *values.shape[axis + 1 :])
        return te.compute(shape, position, "positions")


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
