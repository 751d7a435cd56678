"""Fused recurrent layers, unrolled over their sequences. Their state lasts between runs."""

from collections.abc import Iterable, Sequence

import numpy as np

from tilewright.accel.errors import TilewrightError
from tilewright.accel.fixed_point import to_fixed_point
from tilewright.compiler.frontends.common import rearrange
from tilewright.compiler.frontends.tflite.converters.cells import (
    Cell,
    activated,
    float_product,
    run_cell,
    store,
    symmetric,
)
from tilewright.compiler.frontends.tflite.converters.lstm_cells import (
    FloatLstm,
    IntegerLstm,
    LstmInputs,
)
from tilewright.compiler.frontends.tflite.layer import Layer, converts
from tilewright.compiler.frontends.tflite.tensor_lists import concatenated
from tilewright.compiler.graph.ir import Value
from tilewright.compiler.ops.arithmetic import nearest_multipliers
from tilewright.compiler.ops.elementwise import Binary
from tilewright.compiler.ops.int16_layers import QuantizedMatMul16x8
from tilewright.compiler.ops.recurrent import SvdfFilter
from tilewright.compiler.ops.reductions import Reduce


def _time_axis(layer: Layer) -> int | None:
    if "SEQUENCE" not in layer.kind:
        return None
    # Only this operator's option is set by default.
    return 0 if layer.option("TimeMajor", layer.kind == "BIDIRECTIONAL_SEQUENCE_LSTM") else 1


def _check_input(layer: Layer, *dtypes: str) -> None:
    if (dtype := layer.tensor(0).dtype) not in dtypes:
        raise TilewrightError(
            f"its input is {dtype}; export this layer with {' or '.join(dtypes)} activations"
        )


@converts("LSTM", "UNIDIRECTIONAL_SEQUENCE_LSTM")
def _lstm(layer: Layer) -> Value:
    if layer.option("KernelType"):
        raise TilewrightError("its kernel_type is not FULL; export it with a current converter")
    _check_input(layer, "int8", "float32")
    inputs, axis = LstmInputs(layer, first=1, hidden=18, norms=20), _time_axis(layer)
    if not layer.is_quantized:
        return run_cell(layer, FloatLstm(layer, inputs), axis)
    streams_at_once = 1 if axis == 1 else layer.conversion.sample_shape(layer.tensor(0))[-2]
    return run_cell(layer, IntegerLstm(layer, inputs, streams_at_once), axis)


@converts("BIDIRECTIONAL_SEQUENCE_LSTM")
def _bidirectional_lstm(layer: Layer) -> list[Value]:
    ways = LstmInputs(layer, 1, hidden=35, norms=None), LstmInputs(layer, 18, hidden=37, norms=None)
    return _both_ways(layer, (FloatLstm(layer, inputs) for inputs in ways), auxiliary=39)


class _Rnn:
    """Its weights, recurrent weights, bias and state are the inputs from `first` on."""

    def __init__(self, layer: Layer, first: int) -> None:
        self._layer, self.state_widths = layer, {first + 3: layer.input(first).shape[0]}
        self._project = float_product(layer, [first], [first + 2])
        self._recur = float_product(layer, [first + 1])

    def project(self, rows: Value) -> Value:
        return self._project(rows)

    def step(self, projected: Value, state: Sequence[Value]) -> Sequence[Value]:
        total = self._layer.apply(Binary("add"), projected, self._recur(state[0]))
        return [activated(self._layer, total)]


@converts("RNN", "UNIDIRECTIONAL_SEQUENCE_RNN")
def _rnn(layer: Layer) -> Value:
    _check_input(layer, "float32")
    return run_cell(layer, _Rnn(layer, 1), _time_axis(layer))


@converts("BIDIRECTIONAL_SEQUENCE_RNN")
def _bidirectional_rnn(layer: Layer) -> list[Value]:
    return _both_ways(layer, (_Rnn(layer, first) for first in (1, 5)), auxiliary=9)


def _both_ways(layer: Layer, cells: Iterable[Cell], auxiliary: int) -> list[Value]:
    _check_input(layer, "float32")
    if layer.has(auxiliary) and 0 not in layer.input(auxiliary).shape:
        raise TilewrightError(
            "its auxiliary input is not supported; export each direction as a layer of its own"
        )
    axis, (first, second) = _time_axis(layer), cells
    outputs = [run_cell(layer, first, axis), run_cell(layer, second, axis, backwards=True)]
    is_merged = layer.option("MergeOutputs")
    return [concatenated(layer.builder, outputs, 2, layer.name)] if is_merged else outputs


_FEATURE_WEIGHTS, _TIME_WEIGHTS, _BIAS, _MEMORY = range(1, 5)


@converts("SVDF")
def _svdf(layer: Layer) -> Value:
    """Each filter remembers its latest features. A unit is the weighted sum of `rank` filters'."""
    _check_input(layer, "int8", "float32")
    (streams, _), (filters, length) = layer.input().shape, layer.input(_TIME_WEIGHTS).shape
    if (rank := layer.option("Rank")) < 1 or filters % rank:
        raise TilewrightError(f"{filters} filters cannot have the rank {rank}; export it again")
    found = layer.input(_MEMORY)
    memory = layer.reshape(found, (streams, filters, length))
    older = rearrange.take_slices(layer.builder, memory, {2: slice(1, None)}, layer.name)
    newest = layer.reshape(_features(layer), (streams, filters, 1))
    memory = concatenated(layer.builder, [older, newest] if length > 1 else [newest], 2, layer.name)
    store(layer, _MEMORY, layer.reshape(memory, found.shape))
    return _filtered(layer, layer.reshape(memory, (streams, filters // rank, rank * length)))


def _features(layer: Layer) -> Value:
    if not layer.is_quantized:
        return float_product(layer, [_FEATURE_WEIGHTS])(layer.input())
    (weights, scales), source = symmetric(layer, [_FEATURE_WEIGHTS]), layer.quantization()
    real = scales.astype(np.float64) * source.scale / layer.quantization(_MEMORY).scale
    arrays = weights, np.zeros(len(weights), np.int32), *nearest_multipliers(real)
    op = QuantizedMatMul16x8(input_zero=source.zero)
    return layer.apply(op, layer.input(), *map(layer.constant, arrays))


def _filtered(layer: Layer, memory: Value) -> Value:
    weights, (_, units, _) = layer.input(_TIME_WEIGHTS), memory.shape
    zeros = np.zeros(units, "int32" if layer.is_quantized else "float32")
    bias = layer.input(_BIAS) if layer.has(_BIAS) else layer.constant(zeros, "bias")
    if layer.is_quantized:
        if layer.activation != "RELU":  # TFLite insists on it, and then does not apply it.
            raise TilewrightError("in integers, its activation must be RELU; export it again")
        scale = layer.quantization(_MEMORY).scale * layer.quantization(_TIME_WEIGHTS).scale
        output = layer.output_quantization
        op = SvdfFilter(to_fixed_point(scale / output.scale), output.zero)
        return layer.apply(op, memory, layer.reshape(weights, memory.shape[1:]), bias)
    if weights.dtype != "float32":
        stored, scales = symmetric(layer, [_TIME_WEIGHTS])
        weights = layer.constant(stored * scales[:, None], "weights")
    terms = layer.apply(Binary("multiply"), memory, layer.reshape(weights, memory.shape[1:]))
    total = layer.reshape(layer.apply(Reduce("sum", (2,)), terms), memory.shape[:2])
    return activated(layer, layer.apply(Binary("add"), total, bias))
