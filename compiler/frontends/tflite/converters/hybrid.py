"""Dynamic-range layers, which TFLite calls hybrid: float activations and int8 or int4 weights.

Each run rounds the activations to int8, with a scale for each row or image. The sums are integers,
which that scale and the weights' make float again.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tilewright.compiler.frontends.common import rearrange
from tilewright.compiler.frontends.common.integer_products import (
    Integers,
    integer_conv,
    integer_matmul,
    quantize_dynamically,
)
from tilewright.compiler.frontends.tflite.layer import Layer
from tilewright.compiler.graph.ir import Value
from tilewright.compiler.ops.elementwise import Binary, Cast
from tilewright.compiler.ops.reductions import Reduce
from tilewright.compiler.ops.shapes import Window

Convolve = Callable[[Value, Value, Window], Value]
"""A layer's convolution, bias and activation, from an image, weights and a window."""


def hybrid_product(
    layer: Layer, rows: Value, weights: Value, scales: ArrayLike, asymmetric: bool
) -> Value:
    """Float `rows[..., M, K]` times the transpose of int8 `weights[..., N, K]`, which have one
    scale or N."""
    integers, row_scales = _rounded(layer, rows, 1, asymmetric)
    sums = integer_matmul(layer.builder, integers, Integers(weights), layer.name)
    return _scaled(layer, sums, _times(layer, row_scales, _constant(layer, scales)))


def blockwise_product(
    layer: Layer, rows: Value, weights: Value, scales: NDArray[np.float32]
) -> Value:
    """The same for `rows[M, K]` and `scales[N, blocks]`. Each block is a product of its own.
    TFLite gives the rows a zero point whatever the layer's options say."""

    def by_block(matrix: Value) -> Value:
        split = layer.reshape(matrix, (matrix.shape[0], scales.shape[1], -1))
        return rearrange.transpose(layer.builder, split, (1, 0, 2), f"{layer.name}/blocks")

    integers, row_scales = _rounded(layer, rows, 1, asymmetric=True)
    blocks = integers._replace(stored=by_block(integers.stored))
    sums = integer_matmul(layer.builder, blocks, Integers(by_block(weights)), layer.name)
    terms = _scaled(layer, sums, _constant(layer, scales.T[:, None]))
    total = layer.builder.apply(Reduce("sum", (0,)), terms, name=f"{layer.name}/sum")
    return _times(layer, total, row_scales)


def convolver(
    layer: Layer, image: Value, scales: NDArray[np.float32], bias: Value, groups: int
) -> tuple[Value, Convolve]:
    """The image as int8, and the layer's convolution of any part of that."""
    # TFLite does without a zero point only in a plain convolution whose scales are all the same.
    is_plain = layer.kind == "CONV_2D"
    is_symmetric = is_plain and groups == 1 and bool((scales == scales[0]).all())
    integers, image_scales = _rounded(layer, image, 3, not is_symmetric)
    weight_scales = _constant(layer, scales)

    def convolve(seen: Value, weights: Value, window: Window) -> Value:
        part = integers._replace(stored=seen)
        sums = integer_conv(layer.builder, part, Integers(weights), window, groups, layer.name)
        # The order of the factors is each kernel's own. The next layer's rounding would show it.
        if is_plain and not is_symmetric:
            real = _times(layer, _scaled(layer, sums, weight_scales), image_scales)
        else:
            real = _scaled(layer, sums, _times(layer, image_scales, weight_scales))
        return layer.activate(layer.apply(Binary("add"), real, bias))

    return integers.stored, convolve


def _rounded(layer: Layer, values: Value, axes: int, asymmetric: bool) -> tuple[Integers, Value]:
    """Values share a scale along so many of their last `axes`."""
    rule, rank = "asymmetric" if asymmetric else "symmetric", len(values.shape)
    return quantize_dynamically(layer.builder, values, rule, range(rank - axes, rank), layer.name)


def _constant(layer: Layer, scales: ArrayLike) -> Value:
    return layer.constant(np.asarray(scales, np.float32), "weight_scales")


def _times(layer: Layer, a: Value, b: Value) -> Value:
    return layer.builder.apply(Binary("multiply"), a, b, name=f"{layer.name}/scaled")


def _scaled(layer: Layer, sums: Value, factors: Value) -> Value:
    real = layer.builder.apply(Cast("float32"), sums, name=f"{layer.name}/to_float")
    return _times(layer, real, factors)
