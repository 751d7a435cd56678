"""Dequantised constants, followed through the moves that bring them to a layer's layout."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilewright.compiler.graph.folding import folded
from tilewright.compiler.graph.ir import Node, Value
from tilewright.compiler.ops.movement import Pad, Reshape, Slice, Transpose
from tilewright.compiler.quantize.grids import NEGLIGIBLE_SCALE
from tilewright.compiler.quantize.layers import Operand


@dataclass(frozen=True)
class Weights:
    """The reals `steps * scales`; both arrays have the tensor's shape."""

    steps: NDArray[np.int16]
    scales: NDArray[np.float32]

    @classmethod
    def of(cls, dequantize: Node) -> Weights | None:
        stored, scales, zeros = (value.data for value in dequantize.inputs)
        if stored is None or scales is None or zeros is None:
            return None
        if stored.dtype.name not in ("int8", "uint8"):
            return None
        steps = stored.astype(np.int16) - zeros.astype(np.int16)
        # A channel of zeros may come with a scale of zero, and a sign belongs with the steps.
        if (scales <= 0).any():
            steps = steps * np.sign(scales).astype(np.int16)
            scales = np.abs(scales)
        shape = dequantize.output.shape
        return cls(np.broadcast_to(steps, shape), np.broadcast_to(scales, shape))

    def reals(self) -> NDArray[np.float32]:
        return np.asarray(self.steps * self.scales, np.float32)

    def moved(self, node: Node) -> Weights | None:
        op = node.op
        pads_zeros = isinstance(op, Pad) and op.value == 0
        if not (pads_zeros or isinstance(op, Transpose | Reshape | Slice)):
            return None

        def move(array: NDArray[Any]) -> NDArray[Any] | None:
            if isinstance(op, Transpose):
                return array.transpose(op.permutation)
            result = folded(Node.apply(node.name, op, [Value.constant("weights", array)]))
            return result.data if result else None

        steps, scales = move(self.steps), move(self.scales)
        return None if steps is None or scales is None else Weights(steps, scales)

    def as_operand(self, name: str, channel_axis: int | None) -> Operand | None:
        """As int8 with one zero point, if the scale changes along `channel_axis` at most."""
        others = tuple(axis for axis in range(self.steps.ndim) if axis != channel_axis)
        scales = self.scales.max(axis=others, keepdims=True)
        least, most = min(int(self.steps.min()), 0), max(int(self.steps.max()), 0)
        if most - least > 255 or not np.isfinite(scales).all():
            return None
        if np.any((self.scales != scales) & (self.steps != 0)):
            return None
        zero = max(-128 - least, 0) + min(127 - most, 0)
        value = Value.constant(name, (self.steps + zero).astype(np.int8))
        scales = np.maximum(scales, NEGLIGIBLE_SCALE).astype(np.float64).reshape(-1)
        return Operand(value, float(scales[0]) if channel_axis is None else scales, zero)
