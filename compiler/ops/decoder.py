"""What a transformer's decoder needs beyond an encoder: rotary embedding, and a cache."""

from tilewright.accel.errors import TilewrightError
from tilewright.compiler.graph.operator import Operator, OpKind, operator
from tilewright.compiler.loops import te
from tilewright.compiler.loops.expr import Expr
from tilewright.compiler.loops.index import Var
from tilewright.compiler.loops.te import Tensor
from tilewright.compiler.ops.fixed_point import high_word
from tilewright.compiler.ops.movement import resolve_axis
from tilewright.compiler.ops.shapes import broadcast_element, broadcast_shape, expect


@operator("rotate_pairs", OpKind.OPAQUE)
class RotatePairs(Operator):
    """Each pair `values[..., :, d]` times the 2 by 2 matrix `matrices[..., :, :, d]`. The leading
    axes of the matrices broadcast. Products of integers are shifted right by `shift`."""

    shift: int = 0

    def compute(self, values: Tensor, matrices: Tensor) -> Tensor:
        *rows, two, width = (1, *values.shape)
        fits = (two, *matrices.shape[-3:]) == (2, 2, 2, width)
        if not fits or broadcast_shape(tuple(rows), matrices.shape[:-3]) != tuple(rows):
            raise TilewrightError(f"cannot rotate {list(values.shape)} by {list(matrices.shape)}")

        def element(*at: Var) -> Expr:
            *row, half, d = at

            def term(source: int) -> Expr:
                value = values[(*row, source, d)]
                factor = broadcast_element(matrices, (*row, half, source, d))
                is_float = "float" in values.dtype
                return value * factor if is_float else high_word(value, factor, self.shift)

            return term(0) + term(1)

        return te.compute(values.shape, element, "rotated")


@operator("update_rows", OpKind.OPAQUE)
class UpdateRows(Operator):
    """The cache, with one of its slots along an axis replaced by `rows`. A slot is as long as they
    are. It is the one that holds the first of the `positions`, or the nearest to that."""

    axis: int = 0

    def compute(self, cache: Tensor, rows: Tensor, positions: Tensor) -> Tensor:
        expect(rows, cache.dtype, rank=len(cache.shape))
        expect(positions, "int32", rank=1)
        axis = resolve_axis(self.axis, len(cache.shape))
        length, count = cache.shape[axis], rows.shape[axis]
        if length % count or rows.shape != (*cache.shape[:axis], count, *cache.shape[axis + 1 :]):
            raise TilewrightError(f"{list(cache.shape)} is no whole number of {list(rows.shape)}")

        def element(*at: Var) -> Expr:
            position, start = te.clamp(positions[0], 0, length - 1), at[axis] // count * count
            ahead = position - te.index_value(start)
            new = rows[(*at[:axis], at[axis] % count, *at[axis + 1 :])]
            return te.where((ahead >= 0) & (ahead < count), new, cache[at])

        return te.compute(cache.shape, element, "updated")
