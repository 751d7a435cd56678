"""What recurrent layers share: stepping through a sequence, and float or hybrid products."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from tilewright.accel.errors import TilewrightError
from tilewright.compiler.frontends.common import rearrange
from tilewright.compiler.frontends.tflite.converters.hybrid import hybrid_product
from tilewright.compiler.frontends.tflite.layer import Layer
from tilewright.compiler.frontends.tflite.tensor_lists import concatenated
from tilewright.compiler.graph.ir import Value
from tilewright.compiler.ops.elementwise import Binary, Unary
from tilewright.compiler.ops.nn import MatMul

Product = Callable[[Value], Value]
"""From rows, their product with the transpose of some weights, plus any bias."""


class Cell(Protocol):
    state_widths: dict[int, int]
    """The width of each tensor of its state, by its position among the layer's inputs."""

    def project(self, rows: Value) -> Value:
        """The part of a step that needs no state, for the inputs of all the steps at once."""

    def step(self, projected: Value, state: Sequence[Value]) -> Sequence[Value]:
        """The next state, the first of which is the step's output."""


def run_cell(layer: Layer, cell: Cell, time_axis: int | None, backwards: bool = False) -> Value:
    """The outputs for the layer's first input, which with no `time_axis` is one step."""
    source, builder = layer.input(), layer.builder
    if len(source.shape) != (2 if time_axis is None else 3):
        raise TilewrightError(f"its input is {list(source.shape)}; export the model again")
    axis = 1 if time_axis is None else layer.axis(time_axis)
    streams = source.shape[1 - axis]
    found = {index: layer.input(index) for index in cell.state_widths}
    state: Sequence[Value] = [
        layer.reshape(found[index], (streams, width)) for index, width in cell.state_widths.items()
    ]
    projected = cell.project(layer.reshape(source, (-1, source.shape[-1])))
    steps = projected.shape[0] // streams
    # Either way, the steps lie side by side in a matrix, so that each is a slice with no reshape.
    projected = layer.reshape(projected, (streams if axis else steps * streams, -1))
    outputs, size = [], projected.shape[axis] // steps
    for step in range(steps)[:: -1 if backwards else 1]:
        span = {axis: slice(step * size, (step + 1) * size)}
        state = cell.step(rearrange.take_slices(builder, projected, span, layer.name), state)
        outputs.append(state[0])
    for (index, old), new in zip(found.items(), state, strict=True):
        store(layer, index, layer.reshape(new, old.shape))
    joined = concatenated(builder, outputs[:: -1 if backwards else 1], axis, layer.name)
    return layer.reshape(joined, (*source.shape[:-1], -1))


def store(layer: Layer, index: int, value: Value) -> None:
    """Make a value what the layer next finds in one of its inputs."""
    tensor = layer.tensor(index)
    if not tensor.is_variable or value.dtype != tensor.dtype:
        raise TilewrightError(
            f"'{tensor.name}' must be a variable of {value.dtype}; export the model again"
        )
    layer.conversion.set(tensor, value)


def stacked(layer: Layer, indices: Sequence[int], dtype: str, rank: int) -> NDArray[Any]:
    """Constants of one shape, one after the other."""
    arrays = [layer.known(index) for index in indices]
    for index, array in zip(indices, arrays, strict=True):
        if array.dtype != dtype or array.ndim != rank or array.shape != arrays[0].shape:
            raise TilewrightError(
                f"'{layer.tensor(index).name}' is {array.dtype}{list(array.shape)}, which does not "
                "suit the layer's other tensors; export the model again"
            )
    return np.concatenate(arrays)


def symmetric(
    layer: Layer, indices: Sequence[int], dtype: str = "int8", rank: int = 2
) -> tuple[NDArray[Any], NDArray[np.float32]]:
    """Quantised weights, stacked, and the scale of each row. TFLite gives each tensor one scale and
    no zero point, and takes the bytes of uint8 as int8."""
    for tensor in map(layer.tensor, indices):
        if tensor.scales.size != 1 or (tensor.zero_points.any() and tensor.dtype != "uint8"):
            raise TilewrightError(
                f"'{tensor.name}' must have one scale and no zero point; quantise the model again"
            )
    weights = stacked(layer, indices, dtype, rank)
    if layer.tensor(indices[0]).dtype == "uint8":
        weights = weights ^ np.int8(-128)
    scales = np.array([layer.quantization(index).scale for index in indices], np.float32)
    return weights, scales.repeat(len(weights) // len(indices))


def float_product(layer: Layer, indices: Sequence[int], biases: Sequence[int] = ()) -> Product:
    """With these inputs stacked as the weights, and those as the bias."""
    bias = [layer.constant(stacked(layer, biases, "float32", 1), "bias")] if biases else []
    if layer.input(indices[0]).dtype == "float32":
        matrix = layer.constant(stacked(layer, indices, "float32", 2), "weights")
        return lambda rows: layer.apply(MatMul(), rows, matrix, *bias)
    stored, scales = symmetric(layer, indices)
    weights = layer.constant(stored, "weights")
    asymmetric = bool(layer.option("AsymmetricQuantizeInputs"))

    def product(rows: Value) -> Value:
        sums = hybrid_product(layer, rows, weights, scales, asymmetric)
        return layer.apply(Binary("add"), sums, *bias) if bias else sums

    return product


def activated(layer: Layer, value: Value) -> Value:
    """The fused activation, which in a recurrent layer may be tanh."""
    return (
        layer.apply(Unary("tanh"), value) if layer.activation == "TANH" else layer.activate(value)
    )
