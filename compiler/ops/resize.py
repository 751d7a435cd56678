"""Resampling along one axis. An image is resized by one node for each axis that changes."""

from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilewright.accel.errors import TilewrightError
from tilewright.compiler.graph import limits
from tilewright.compiler.graph.operator import Operator, OpKind, operator
from tilewright.compiler.loops import te
from tilewright.compiler.loops.expr import Expr
from tilewright.compiler.loops.index import Var
from tilewright.compiler.loops.te import Tensor
from tilewright.compiler.ops.movement import resolve_axis

_NEAREST: dict[str, Callable[[NDArray[Any]], NDArray[Any]]] = {
    "floor": np.floor,
    "ceil": np.ceil,
    "round_prefer_floor": lambda position: np.ceil(position - 0.5),
    "round_prefer_ceil": lambda position: np.floor(position + 0.5),
}


@operator("resize", OpKind.OPAQUE)
class Resize(Operator):
    """Resample `axis` to `size` by the nearest, linear or cubic `method`. The attributes mean what
    they do in ONNX. TFLite's nearest neighbour is `asymmetric` or `tf_half_pixel_for_nn` with
    `floor`, or `align_corners` with `round_prefer_ceil`."""

    axis: int
    size: int
    method: str = "nearest"
    coordinates: str = "asymmetric"
    nearest: str = "floor"
    scale: float | None = None  # output over input, where a model gives one that `size` rounds
    cubic_coefficient: float = -0.75
    exclude_outside: bool = False
    antialias: bool = False

    def compute(self, values: Tensor) -> Tensor:
        axis = resolve_axis(self.axis, len(values.shape))
        extent = values.shape[axis]
        positions, shares = self.taps(extent)
        sources = te.constant(np.clip(positions, 0, extent - 1).astype(np.int32), "sources")
        if shares is not None and "float" not in values.dtype:
            raise TilewrightError(f"{self.method} resizing takes floats, not {values.dtype}")
        weights = None if shares is None else te.constant(shares.astype(values.dtype), "weights")

        def element(*at: Var) -> Expr:
            def tap(index: int | Var) -> Expr:
                value = values[(*at[:axis], sources[at[axis], index], *at[axis + 1 :])]
                return value * weights[at[axis], index] if weights else value

            if weights and self.antialias:
                k = te.reduce_axis(positions.shape[1])
                return te.sum(tap(k), k)
            return reduce(Expr.__add__, map(tap, range(positions.shape[1])))

        shape = (*values.shape[:axis], self.size, *values.shape[axis + 1 :])
        return te.compute(shape, element, "resize")

    def macs(self, *inputs: Tensor) -> int:
        return 0

    def is_copy(self, extent: int) -> bool:
        """Whether it leaves an axis of this extent as it is."""
        if self.size != extent:
            return False
        positions, shares = self.taps(extent)
        own = np.clip(positions, 0, extent - 1) == np.arange(extent)[:, None]
        return bool(np.allclose(own if shares is None else (own * shares).sum(axis=1), 1))

    def picks_like(self, other: "Resize", extent: int) -> bool:
        """Whether two nearest-neighbour steps take the same elements of an axis."""
        own, others = (np.clip(op.taps(extent)[0], 0, extent - 1) for op in (self, other))
        return np.array_equal(own, others)

    def taps(self, extent: int) -> tuple[NDArray[Any], NDArray[Any] | None]:
        """For each output, the positions that it reads and the share of each."""
        if self.size < 1:
            raise TilewrightError(f"cannot resize to {self.size} elements")
        limits.check_tensor("the table of taps", (self.size, 4), "float64")
        scale = self.scale or self.size / extent
        centres = self._centres(extent, scale)[:, None]
        if self.method == "nearest" and self.nearest in _NEAREST:
            # A position that is a whole or a half must not fall to either side by rounding error.
            return _NEAREST[self.nearest](np.round(centres, 9)), None
        if self.method not in ("linear", "cubic"):
            raise TilewrightError(f"cannot resize by '{self.method}' with '{self.nearest}'")
        squeeze = min(scale, 1) if self.antialias else 1
        reach = int(np.ceil((1 if self.method == "linear" else 2) / squeeze))
        limits.check_tensor("the table of taps", (self.size, 2 * reach), "float64")
        positions = np.floor(centres) + np.arange(1 - reach, 1 + reach)
        d, a = np.abs(positions - centres) * squeeze, self.cubic_coefficient
        if self.method == "linear":
            shares = np.maximum(1 - d, 0)
        else:
            near, far = ((a + 2) * d - (a + 3)) * d * d + 1, a * (((d - 5) * d + 8) * d - 4)
            shares = np.where(d <= 1, near, np.where(d < 2, far, 0))
        if self.exclude_outside:
            shares = shares * ((positions >= 0) & (positions < extent))
        return positions, shares / shares.sum(axis=1, keepdims=True)

    def _centres(self, extent: int, scale: float) -> NDArray[Any]:
        """Where each output lies among the inputs."""
        at, exact_size = np.arange(self.size, dtype=np.float64), scale * extent
        match self.coordinates:
            case "asymmetric":
                return at / scale
            case "tf_half_pixel_for_nn":
                return (at + 0.5) / scale
            case "align_corners" | "pytorch_half_pixel" if self.size == 1:
                return at
            case "align_corners":
                return at * (extent - 1) / (self.size - 1)
            case "half_pixel" | "pytorch_half_pixel":
                return (at + 0.5) / scale - 0.5
            case "half_pixel_symmetric":
                return extent / 2 * (1 - self.size / exact_size) + (at + 0.5) / scale - 0.5
        raise TilewrightError(f"resizing with '{self.coordinates}' coordinates is not supported")
