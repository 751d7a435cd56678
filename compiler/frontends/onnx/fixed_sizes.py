"""Whether a model can take other sizes than the fixed ones that it declares.

An exporter writes a fixed size into the graph wherever the source asked for one: a mean becomes a
sum divided by 4, and a global pool a 7×7 one. A fully convolutional model has none, and is right
at any size. So the model is imported at both sizes, and each node that sees a change is inspected.
"""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

from tilewright.accel.errors import TilewrightError
from tilewright.compiler.frontends.common.input_shapes import Declared, Shapes
from tilewright.compiler.graph.ir import Value

Values = Mapping[str, Value | None]

_SCALING = ("Div", "Mul")
_POOLS = ("AveragePool", "MaxPool", "QLinearAveragePool")
_CUTS_AND_SUMS = ("Gather", "ReduceL1", "ReduceSum", "ReduceSumSquare", "Resize", "Slice", "Split")


def with_fixed_sizes(declared: Declared, shapes: Shapes) -> Shapes:
    """The shapes, with every fixed dimension put back as the model declares it."""
    restored = {}
    for name, shape in shapes.items():
        pairs = zip(declared[name] or shape, shape, strict=True)
        restored[name] = tuple(own if isinstance(own, int) else given for own, given in pairs)
    return restored


def check_no_size_is_built_in(
    nodes: Iterable[onnx.NodeProto], fixed: Values, resized: Values, changes: str
) -> None:
    """`fixed` and `resized` hold the model's values at its own sizes and at the wanted ones."""
    for node in nodes:
        if _holds_a_size(node, fixed, resized):
            raise TilewrightError(
                f"{changes}, and {node.op_type} at '{node.name or node.output[0]}' was exported "
                "for that size. Export the model at the new size, or with dynamic axes"
            )


def _holds_a_size(node: onnx.NodeProto, fixed: Values, resized: Values) -> bool:
    results = [(fixed.get(name), resized.get(name)) for name in node.output]
    if any(old and not new for old, new in results):
        return True
    if node.op_type in ("If", "Loop", "Scan"):  # Their subgraphs are not inspected.
        return True
    pairs = [(fixed.get(name), resized.get(name)) for name in node.input]
    operands = [(old, new) for old, new in pairs if old and new]
    changed = [(old, axes) for old, new in operands if (axes := _changed_axes(old, new))]
    # Numbers that the model works out from its shapes follow them, and are not counted here.
    unchanged = [
        old.data.ravel()
        for old, new in operands
        if old.data is not None and new.data is not None and np.array_equal(old.data, new.data)
    ]
    if not changed:
        return False
    data, axes = changed[0]
    if node.op_type in _POOLS:
        kernel = [each.ints for each in node.attribute if each.name == "kernel_shape"]
        pooled = [axis for axis in axes if axis >= 2]
        return any(_repeats_an_extent(sides, data, pooled) for sides in kernel)
    if len(unchanged) < len(operands) - 1:
        return False
    if node.op_type == "Reshape":
        return any(_repeats_an_extent(target, data, axes) for target in unchanged)
    if node.op_type in _SCALING:
        return any(_is_a_count(factor, data, axes) for factor in unchanged)
    if node.op_type in _CUTS_AND_SUMS:
        return any(len(_changed_axes(old, new)) < len(axes) for old, new in results if old and new)
    return False


def _changed_axes(old: Value, new: Value) -> list[int]:
    pairs = enumerate(zip(old.shape, new.shape, strict=False))
    return [axis for axis, (before, after) in pairs if before != after]


def _repeats_an_extent(numbers: Iterable[int], data: Value, axes: list[int]) -> bool:
    """Whether a list of sizes has a changed axis's old extent in that axis's place."""
    sizes, rank = list(numbers), len(data.shape)
    if 0 in axes and sizes[:1] == [data.shape[0]]:
        return True
    from_the_end = dict(zip(range(rank - 1, 0, -1), reversed(sizes), strict=False))
    return any(from_the_end.get(axis) == data.shape[axis] for axis in axes)


def _is_a_count(factor: NDArray[Any], data: Value, axes: list[int]) -> bool:
    """Whether a scalar is a number of elements along the changed axes, or one over that."""
    extents = [data.shape[axis] for axis in axes]
    counts = np.array([count for count in (*extents, math.prod(extents)) if count > 1])
    return factor.size == 1 and bool(np.isclose(factor, [*counts, *(1 / counts)]).any())
