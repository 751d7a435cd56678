"""Sorting and sampling.

Their tensor expressions say what they mean, in quadratic time. The `default` pipeline runs their
algorithms instead.
"""

import math

from tilewright.accel.errors import TilewrightError
from tilewright.compiler.graph.operator import Operator, OpKind, operator
from tilewright.compiler.loops import te
from tilewright.compiler.loops.algorithms import Sampling, Sorting
from tilewright.compiler.loops.expr import Expr
from tilewright.compiler.loops.index import Var
from tilewright.compiler.loops.te import Tensor
from tilewright.compiler.ops.reductions import CumulativeSum, fold_elements
from tilewright.compiler.ops.selection import GatherElements, positions_in_order, sorting_of


@operator("sort", OpKind.OPAQUE)
class Sort(Operator):
    """The values in order along an axis. NaN is above every number, and equals keep their order."""

    axis: int = -1
    descending: bool = False

    def compute(self, values: Tensor) -> Tensor:
        positions = positions_in_order(values, self.axis, self.descending)
        return GatherElements(self.axis).compute(values, positions)

    def algorithm(self, *inputs: Tensor) -> Sorting:
        return sorting_of(inputs[0], self.axis, self.descending, gives_positions=False)


@operator("argsort", OpKind.OPAQUE)
class ArgSort(Operator):
    """Where each element of `sort` comes from along the axis, as int64."""

    axis: int = -1
    descending: bool = False

    def compute(self, values: Tensor) -> Tensor:
        return positions_in_order(values, self.axis, self.descending)

    def algorithm(self, *inputs: Tensor) -> Sorting:
        return sorting_of(inputs[0], self.axis, self.descending)


@operator("sample", OpKind.OPAQUE)
class Sample(Operator):
    """For each number of `uniform[..., draw]`, in [0, 1), the first position at which the running
    sum of `probabilities[..., position]` passes that share of their total.

    Rows need not sum to 1. Only entries above zero count or are picked; a row with none gives -1.
    """

    def compute(self, probabilities: Tensor, uniform: Tensor) -> Tensor:
        shape = probabilities.shape
        if not shape or not uniform.shape or uniform.shape[:-1] != shape[:-1]:
            raise TilewrightError(
                f"probabilities {list(shape)} do not fit uniform numbers {list(uniform.shape)}; "
                "they may differ only in the last axis, which has one number for each draw"
            )
        if "float" not in uniform.dtype:
            raise TilewrightError(f"the uniform numbers must be floats, not {uniform.dtype}")

        def weight(*at: Var) -> Expr:
            # A float32 sum stops growing long before the end of a large vocabulary's small entries.
            wide = probabilities[at].astype("float64")
            return te.where(wide > 0, wide, 0)

        weights, k = te.compute(shape, weight, "weights"), te.reduce_axis(shape[-1])
        sums = CumulativeSum(-1).compute(weights)

        def if_possible(*at: Var) -> Expr:
            return te.where(weights[at] > 0, te.index_value(at[-1]), -1)

        last = fold_elements("maximum", shape, if_possible, [-1], name="last")

        def position(*at: Var) -> Expr:
            row = at[:-1]
            share = uniform[at].astype("float64") * sums[(*row, shape[-1] - 1)]
            passes = (sums[(*row, k)] > share) & (weights[(*row, k)] > 0)
            return te.min(te.where(passes, te.index_value(k), last[(*row, 0)]), k).astype("int64")

        return te.compute(uniform.shape, position, "positions")

    def algorithm(self, *inputs: Tensor) -> Sampling:
        probabilities, uniform = inputs
        *outer, length = probabilities.shape
        return Sampling(math.prod(outer), length, draws=uniform.shape[-1])
