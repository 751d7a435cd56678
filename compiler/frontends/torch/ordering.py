"""Sorting and running sums."""

from tilewright.compiler.frontends.common.emitter import Emitter
from tilewright.compiler.frontends.torch.handlers import handles
from tilewright.compiler.graph.ir import Value
from tilewright.compiler.ops.ordering import ArgSort, Sort
from tilewright.compiler.ops.reductions import CumulativeSum


@handles("sort")
def _sort(
    emit: Emitter, x: Value, dim: int = -1, descending: bool = False, stable: bool | None = None
) -> list[Value]:
    """A stable order is also one that `stable=False` allows."""
    return [
        emit.apply(Sort(dim, descending), x) if x.shape else x,
        _argsort(emit, x, dim, descending),
    ]


@handles("argsort")
def _argsort(
    emit: Emitter, x: Value, dim: int = -1, descending: bool = False, stable: bool = False
) -> Value:
    return emit.apply(ArgSort(dim, descending), x) if x.shape else emit.like(0, "int64")


@handles("msort")
def _msort(emit: Emitter, x: Value) -> Value:
    return _sort(emit, x, dim=0)[0]


@handles("topk")
def _topk(
    emit: Emitter, x: Value, k: int, dim: int = -1, largest: bool = True, sorted: bool = True
) -> list[Value]:
    return emit.top_k(x, k, dim, largest)


@handles("cumsum")
def _cumsum(emit: Emitter, x: Value, dim: int, dtype: str = "") -> Value:
    wide = emit.cast(x, dtype or (x.dtype if "float" in x.dtype else "int64"))
    return emit.apply(CumulativeSum(dim), wide) if x.shape else wide
