"""Shape rules that several operators share."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tilewright.accel.errors import TilewrightError
from tilewright.compiler.graph import limits
from tilewright.compiler.loops import te
from tilewright.compiler.loops.expr import Expr, ExprLike
from tilewright.compiler.loops.index import IndexLike, Var
from tilewright.compiler.loops.te import Tensor


@dataclass(frozen=True)
class Window:
    """How a kernel moves over the two middle axes of an NHWC tensor."""

    stride: tuple[int, int] = (1, 1)
    dilation: tuple[int, int] = (1, 1)
    padding: tuple[int, int, int, int] = (0, 0, 0, 0)  # top, left, bottom, right

    @classmethod
    def same(
        cls,
        size: Sequence[int],
        kernel: Sequence[int],
        stride: tuple[int, int],
        dilation: tuple[int, int] = (1, 1),
    ) -> "Window":
        """Padded to give `ceil(size / stride)` outputs, with the odd element at the end."""
        rows, columns = (
            max((extent - 1) // step * step + (taps - 1) * gap + 1 - extent, 0)
            for extent, step, taps, gap in zip(size, stride, kernel, dilation, strict=True)
        )
        return cls(stride, dilation, (rows // 2, columns // 2, -(-rows // 2), -(-columns // 2)))

    def output_size(self, image: Tensor, kernel: Sequence[int]) -> tuple[int, int]:
        if min(*self.stride, *self.dilation, *kernel) < 1:
            raise TilewrightError("strides, dilations and kernel sides must be at least 1")
        sides = []
        for axis in (0, 1):
            padded = image.shape[axis + 1] + self.padding[axis] + self.padding[axis + 2]
            reach = (kernel[axis] - 1) * self.dilation[axis] + 1
            if reach > padded:
                raise TilewrightError(f"the window spans {reach} and the padded input {padded}")
            sides.append((padded - reach) // self.stride[axis] + 1)
        return sides[0], sides[1]

    def tap(
        self,
        image: Tensor,
        at: tuple[IndexLike, IndexLike, IndexLike, IndexLike],
        taps: tuple[Var, Var],
        fill: ExprLike,
    ) -> Expr:
        """The input under one tap of the window at output (n, y, x), channel c."""
        n, y, x, c = at
        row = y * self.stride[0] + taps[0] * self.dilation[0] - self.padding[0]
        column = x * self.stride[1] + taps[1] * self.dilation[1] - self.padding[1]
        return image.padded(n, row, column, c, fill=fill)

    def tap_counts(
        self, image: Tensor, kernel: Sequence[int], margin: Sequence[int] = (0, 0, 0, 0)
    ) -> NDArray[np.int64]:
        """For each output (y, x), the taps within the image and its margin; at least 1."""
        inside, sizes = [], self.output_size(image, kernel)
        limits.check_tensor("the table of divisors", sizes, "int64")
        for axis, size in enumerate(sizes):
            limits.check_tensor("the table of taps", (size, kernel[axis]), "int64")
            starts = np.arange(size) * self.stride[axis] - self.padding[axis]
            positions = starts[:, None] + np.arange(kernel[axis]) * self.dilation[axis]
            end = image.shape[axis + 1] + margin[axis + 2]
            inside.append(((positions >= -margin[axis]) & (positions < end)).sum(axis=1))
        return np.asarray(np.maximum(np.outer(*inside), 1), np.int64)


def tap_axes(kernel: Sequence[int]) -> tuple[Var, Var]:
    return te.reduce_axis(kernel[0], "ky"), te.reduce_axis(kernel[1], "kx")


def convolution(
    image: Tensor,
    weights: Tensor,
    window: Window,
    groups: int,
    fill: int,
    product: Callable[[Expr, Expr], Expr],
    finish: Callable[[Expr, Var], Expr],
) -> Tensor:
    """Sums of the `product` of a tap and a weight. `finish` gets each sum and its channel."""
    channels, *kernel, depth = weights.shape
    if groups < 1 or channels % groups or depth * groups != image.shape[3]:
        raise TilewrightError(
            f"weights {list(weights.shape)} in {groups} groups do not fit "
            f"{image.shape[3]} input channels"
        )
    taps, k = tap_axes(kernel), te.reduce_axis(depth, "k")

    def element(n: Var, y: Var, x: Var, c: Var) -> Expr:
        tap = window.tap(image, (n, y, x, c // (channels // groups) * depth + k), taps, fill=fill)
        return finish(te.sum(product(tap, weights[c, taps[0], taps[1], k]), (*taps, k)), c)

    size = window.output_size(image, kernel)
    return te.compute((image.shape[0], *size, channels), element, "conv")


def matrix_product(
    a: Tensor,
    b: Tensor,
    product: Callable[[Expr, Expr], Expr],
    finish: Callable[[Expr, Var], Expr],
) -> Tensor:
    """Sums of the `product` along a row of each. `finish` gets each sum and its column."""
    if min(len(a.shape), len(b.shape)) < 2 or a.shape[-1] != b.shape[-1]:
        raise TilewrightError(f"cannot multiply {list(a.shape)} by {list(b.shape)} transposed")
    k = te.reduce_axis(a.shape[-1], "k")

    def element(*indices: Var) -> Expr:
        *batch, row, column = indices
        left = a[(*broadcast_indices(a.shape[:-2], batch), row, k)]
        right = b[(*broadcast_indices(b.shape[:-2], batch), column, k)]
        return finish(te.sum(product(left, right), k), column)

    batch = broadcast_shape(a.shape[:-2], b.shape[:-2])
    return te.compute((*batch, a.shape[-2], b.shape[-2]), element, "matmul")


def broadcast_shape(*shapes: tuple[int, ...]) -> tuple[int, ...]:
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        listed = " and ".join(str(list(shape)) for shape in shapes)
        raise TilewrightError(f"shapes {listed} do not broadcast") from None


def broadcast_indices(shape: Sequence[int], indices: Sequence[IndexLike]) -> tuple[IndexLike, ...]:
    """The indices into a tensor of `shape` that NumPy's broadcasting pairs with `indices`."""
    trailing = indices[len(indices) - len(shape) :]
    return tuple(0 if extent == 1 else i for extent, i in zip(shape, trailing, strict=True))


def broadcast_element(tensor: Tensor, indices: Sequence[IndexLike]) -> Expr:
    return tensor[broadcast_indices(tensor.shape, indices)]


def expect(tensor: Tensor, dtype: str | None = None, rank: int | None = None) -> None:
    if dtype is not None and tensor.dtype != dtype:
        raise TilewrightError(f"'{tensor.name}' is {tensor.dtype} and must be {dtype}")
    if rank is not None and len(tensor.shape) != rank:
        raise TilewrightError(
            f"'{tensor.name}' has shape {list(tensor.shape)} and must have {rank} dimensions"
        )
