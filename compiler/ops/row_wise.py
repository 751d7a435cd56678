"""What operators such as softmax share: several passes over each row, and none across rows."""

from collections.abc import Sequence
from functools import reduce

import numpy as np

from tilewright.compiler.graph.operator import Operator
from tilewright.compiler.loops import te
from tilewright.compiler.loops.expr import Expr
from tilewright.compiler.loops.index import Var
from tilewright.compiler.loops.te import Tensor


class RowWise(Operator):
    """Its inputs broadcast to its result, apart from tables, which have one axis."""

    def leading_axes(self, rank: int) -> int:
        """How many axes, from the first, it treats an element at a time."""
        return rank - 1


def looked_up_bytes(table: Tensor, keys: Tensor) -> list[Tensor]:
    """Each byte of entry `key + 128`, lowest first, for 256 constants that are not negative. A
    table of bytes is read a vector at a time, and a wider one an element at a time."""
    entries = np.asarray(table.data)

    def plane(byte: int) -> Tensor:
        digits = te.constant((entries >> 8 * byte).astype(np.int8), f"table{byte}")
        return te.compute(
            keys.shape, lambda *at: digits[keys[at].astype("int32") + 128], f"powers{byte}"
        )

    return [plane(byte) for byte in range(-(-int(entries.max()).bit_length() // 8))]


def joined_bytes(planes: Sequence[Tensor], at: tuple[Var, ...]) -> Expr:
    """The int32 whose bytes those are."""
    digits = [plane[at].astype("uint8").astype("int32") for plane in reversed(planes)]
    return reduce(lambda high, low: high * 256 + low, digits)
