"""The integer grids that real values are rounded to, and which values are wanted on which grid."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilewright.accel.isa import Rounding
from tilewright.compiler.graph.ir import Graph, Node, Value
from tilewright.compiler.ops.arithmetic import Requantization
from tilewright.compiler.ops.elementwise import Binary, Clip, Quantize, Where
from tilewright.compiler.ops.fixed_point import Saturation
from tilewright.compiler.ops.movement import (
    Concatenate,
    Expand,
    Gather,
    Pad,
    Reshape,
    Slice,
    Tile,
    Transpose,
)
from tilewright.compiler.ops.nn import MaxPool
from tilewright.compiler.ops.reductions import Reduce
from tilewright.compiler.ops.resize import Resize

ZERO_SHIFTS = {"int8": 0, "uint8": 128, "int16": 0}
"""What is taken from a stored value, and from its zero point, to make it signed."""

NEGLIGIBLE_SCALE = 1e-20
"""The scale of weights that are all zero. It is small so that their bias keeps its precision."""

_INT16_HEADROOM = 2
"""int16 has bits to spare for values beyond those that the calibration showed."""


@dataclass(frozen=True)
class Grid:
    """A real is `(stored - zero) * scale`, with `stored` from `low` to `high`."""

    scale: float
    zero: int
    rounding: Rounding = Rounding.EVEN
    low: int = -128
    high: int = 127
    dtype: str = "int8"

    @classmethod
    def whole(cls, dtype: str, scale: float, zero: int = 0) -> Grid:
        """With every value of a type."""
        limits = np.iinfo(dtype)
        return cls(scale, zero, low=limits.min, high=limits.max, dtype=dtype)

    @classmethod
    def of(cls, op: Quantize) -> Grid:
        dtype, zero = op.dtype.removeprefix("u"), op.zero_point - ZERO_SHIFTS[op.dtype]
        return replace(cls.whole(dtype, op.scale, zero), rounding=op.rounding)

    @classmethod
    def covering(cls, low: float, high: float, dtype: str = "int8") -> Grid:
        """A grid from `low`, at most 0, to `high`, at least 0, that has 0 on it. In int8 it is the
        finest, and in int16 it is symmetric."""
        if dtype == "int16":
            step = max(-low, high) * _INT16_HEADROOM / np.iinfo(dtype).max
            return cls.whole(dtype, float(np.float32(max(step, NEGLIGIBLE_SCALE))) if step else 1.0)
        scale = float(np.float32(max((high - low) / 255, NEGLIGIBLE_SCALE))) if high > low else 1.0
        return cls(scale, round(-128 - low / scale))

    @property
    def requantization(self) -> Requantization:
        return Requantization(self.zero, self.low, self.high, self.rounding)

    @property
    def saturation(self) -> Saturation:
        return Saturation(self.dtype, self.zero, self.low, self.high)

    @property
    def is_clipped(self) -> bool:
        return (self.low, self.high) != (np.iinfo(self.dtype).min, np.iinfo(self.dtype).max)

    def quantize(self, reals: Any) -> NDArray[Any]:
        with np.errstate(all="ignore"):
            steps = np.nan_to_num(np.asarray(reals, np.float32) / np.float32(self.scale))
        if self.rounding != Rounding.EVEN:
            steps = np.trunc(steps + np.copysign(0.5, steps, dtype=np.float64))
        return np.asarray(np.clip(np.rint(steps) + self.zero, self.low, self.high), self.dtype)

    def clipped(self, clip: Clip) -> Grid:
        """The grid that makes the clip unnecessary."""
        low = self.low if clip.low is None else int(self.quantize(clip.low))
        high = self.high if clip.high is None else int(self.quantize(clip.high))
        return replace(self, low=min(low, high), high=high)


def _is_number(value: Value) -> bool:
    return value.data is not None and value.data.size == 1


def carried_inputs(node: Node) -> tuple[Value, ...]:
    """The inputs whose elements the node only selects from, so that rounding them before it is
    the same as rounding after it. Other operators have none."""
    match node.op:
        case Concatenate():
            return node.inputs
        case Reshape() | Transpose() | Slice() | Pad() | Tile() | Expand() | Gather() | MaxPool():
            return node.inputs[:1]
        case Resize(method="nearest") | Reduce("max" | "min"):
            return node.inputs[:1]
        case Where() if node.output.dtype == "float32":
            return node.inputs[1:]
        case Binary("maximum" | "minimum") if not any(map(_is_number, node.inputs)):
            return node.inputs
    return ()


def wanted_grids(graph: Graph) -> dict[Value, Grid]:
    """The values that are only ever used after rounding to one grid, and that grid."""
    wanted: dict[Value, Grid | None] = {port.value: None for port in graph.outputs}
    for node in reversed(graph.nodes):
        after, carried = wanted.get(node.output), carried_inputs(node)
        for value in node.inputs:
            grid = after if value in carried else None
            if isinstance(node.op, Quantize) and node.op.dtype in ZERO_SHIFTS:
                grid = Grid.of(node.op)
            elif isinstance(node.op, Clip) and after:
                grid = after.clipped(node.op)
            wanted[value] = grid if wanted.get(value, grid) == grid else None
    return {value: grid for value, grid in wanted.items() if grid}
