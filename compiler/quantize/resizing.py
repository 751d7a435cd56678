"""Linear resizing of int8 values. A float graph has a node for each axis, and two become one."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilewright.compiler.graph.ir import Node, Value
from tilewright.compiler.graph.rewriter import Rewriter
from tilewright.compiler.ops.movement import Reshape
from tilewright.compiler.ops.resize import Resize
from tilewright.compiler.ops.tflite_kernels import QuantizedBilinear

ERROR_STEPS = 0.75
"""Of the source: half a step from rounding the result, and the rest from rounding the shares."""


def is_linear_resize(node: Node) -> bool:
    return isinstance(node.op, Resize) and node.op.method == "linear" and not node.op.antialias


def are_one_blend(first: Node, second: Node) -> bool:
    """Whether they resize two axes that are next to each other."""
    if not (is_linear_resize(first) and is_linear_resize(second)):
        return False
    assert isinstance(first.op, Resize) and isinstance(second.op, Resize)
    rank = len(first.output.shape)
    return abs(first.op.axis % rank - second.op.axis % rank) == 1


def blended(rewriter: Rewriter, source: Value, steps: Sequence[Node]) -> Value:
    """The result of resizing one axis, or two in one blend, on the source's grid."""
    shape, last = source.shape, steps[-1]
    ops = {n.op.axis % len(shape): n.op for n in steps if isinstance(n.op, Resize)}
    first = min(ops)
    width = shape[first + 1] if first + 1 in ops else 1
    as_image = math.prod(shape[:first]), shape[first], width, math.prod(shape[max(ops) + 1 :])
    if as_image != shape:
        source = rewriter.apply(Reshape(as_image), source, name=f"{last.name}/image")
    across = ops.get(first + 1, Resize(0, 1, "linear"))
    arrays = *_taps(ops[first], shape[first]), *_taps(across, width)
    constants = (Value.constant(f"{last.name}/taps", array) for array in arrays)
    result = rewriter.apply(QuantizedBilinear(), source, *constants, name=last.name)
    if result.shape == last.output.shape:
        return result
    return rewriter.apply(Reshape(last.output.shape), result, name=f"{last.name}/view")


def _taps(op: Resize, extent: int) -> tuple[NDArray[Any], NDArray[Any]]:
    positions, shares = op.taps(extent)
    assert shares is not None
    one = 1 << QuantizedBilinear.SHARE_BITS
    second = np.rint(shares[:, 1] * one).astype(np.int32)
    sources = np.clip(positions, 0, extent - 1).astype(np.int32)
    return sources, np.stack([one - second, second], axis=1)
