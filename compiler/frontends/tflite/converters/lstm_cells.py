"""One step of an LSTM: in float, with or without int8 weights, or in integers.

All the gates share one product with the input, and one with the hidden state.
"""

import math
from collections.abc import Sequence
from enum import IntEnum

import numpy as np

from tilewright.accel.errors import TilewrightError
from tilewright.accel.fixed_point import to_fixed_point
from tilewright.compiler.frontends.common import rearrange
from tilewright.compiler.frontends.tflite import int16_tables
from tilewright.compiler.frontends.tflite.converters.cells import (
    Product,
    activated,
    float_product,
    stacked,
    symmetric,
)
from tilewright.compiler.frontends.tflite.layer import Layer
from tilewright.compiler.frontends.tflite.tables import Quantization
from tilewright.compiler.frontends.tflite.tensor_lists import concatenated
from tilewright.compiler.graph.ir import Value
from tilewright.compiler.ops.arithmetic import Requantization, nearest_multipliers
from tilewright.compiler.ops.elementwise import Binary, Clip, Unary
from tilewright.compiler.ops.int16_layers import QuantizedMatMul16x8
from tilewright.compiler.ops.nn import LayerNorm
from tilewright.compiler.ops.quantized import QuantizedMatMul
from tilewright.compiler.ops.recurrent import (
    GATE_INTEGER_BITS,
    LstmActivation,
    LstmCell,
    LstmHidden,
    LstmPeephole,
    LstmRecurrence,
)
from tilewright.compiler.ops.tflite_lstm_norm import LstmLayerNorm
from tilewright.compiler.ops.tflite_sigmoid import FRACTION_BITS, MOST_INTEGER_BITS

_GATE_FRACTION_BITS = FRACTION_BITS - GATE_INTEGER_BITS
_HIDDEN_INTERMEDIATE = 4
"""Those before it are the gates', ahead of their layer norms."""
_NORM_EPSILON = 1e-8
_LEAST_VARIANCE_PER_SCALE = np.float32(10_000)


class _Gate(IntEnum):
    """In the file's order."""

    INPUT = 0
    FORGET = 1
    CANDIDATE = 2
    OUTPUT = 3


class LstmInputs:
    """The positions of one LSTM's tensors among a layer's inputs. Lists are in the order of
    `gates`, which is the one that the graph's operators have."""

    def __init__(self, layer: Layer, first: int, hidden: int, norms: int | None) -> None:
        """17 weights and biases lie from `first` on, and the cell follows the hidden state."""
        self.coupled = not layer.has(first + _Gate.INPUT)
        self.gates = [_Gate.CANDIDATE, _Gate.FORGET, _Gate.INPUT, _Gate.OUTPUT]
        if self.coupled:
            self.gates.remove(_Gate.INPUT)
        self.weights, self.recurrent_weights, self.biases = (
            [first + start + gate for gate in self.gates] for start in (0, 4, 11)
        )
        watching = {_Gate.INPUT: first + 8, _Gate.FORGET: first + 9, _Gate.OUTPUT: first + 10}
        has_peepholes = any(map(layer.has, watching.values()))
        self.peepholes = {g: at for g, at in watching.items() if has_peepholes and g in self.gates}
        has_norms = norms is not None and layer.has(norms + _Gate.FORGET)
        self.norms = {gate: (norms or 0) + gate for gate in self.gates if has_norms}
        self.projection, self.projection_bias = first + 15, first + 16
        self.hidden, self.cell = hidden, hidden + 1
        self.units = layer.input(self.weights[0]).shape[0]
        projects = layer.has(self.projection)
        outputs = layer.input(self.projection).shape[0] if projects else self.units
        self.state_widths = {self.hidden: outputs, self.cell: self.units}

    def bias(self, gate: _Gate) -> int:
        return self.biases[self.gates.index(gate)]


def _clip(layer: Layer, option: str) -> float:
    """0 is no limit."""
    if not (limit := float(layer.option(option))) >= 0:
        raise TilewrightError(f"it clips at {limit}, which is below zero; export the model again")
    return limit


def _split(layer: Layer, inputs: LstmInputs, gates: Value) -> dict[_Gate, Value]:
    sizes = [inputs.units] * len(inputs.gates)
    parts = rearrange.split(layer.builder, gates, 1, sizes, layer.name)
    return dict(zip(inputs.gates, parts, strict=True))


class FloatLstm:
    def __init__(self, layer: Layer, inputs: LstmInputs) -> None:
        self._layer, self._inputs, self.state_widths = layer, inputs, inputs.state_widths
        if layer.activation == "NONE":  # TFLite then leaves the candidate unwritten.
            raise TilewrightError("it has no fused activation; export it with tanh")
        self._project = float_product(layer, inputs.weights, () if inputs.norms else inputs.biases)
        self._recur = self._recurrence()
        self._peepholes = {gate: self._peephole(at) for gate, at in inputs.peepholes.items()}
        self._cell_clip, self._output_clip = _clip(layer, "CellClip"), _clip(layer, "ProjClip")
        self._projection = None
        if layer.has(inputs.projection):
            bias = [inputs.projection_bias] if layer.has(inputs.projection_bias) else []
            self._projection = float_product(layer, [inputs.projection], bias)

    def project(self, rows: Value) -> Value:
        return self._project(rows)

    def step(self, projected: Value, state: Sequence[Value]) -> Sequence[Value]:
        layer, (hidden, cell) = self._layer, state
        sums = _split(layer, self._inputs, self._binary("add", projected, self._recur(hidden)))

        def gate(which: _Gate, cell: Value) -> Value:
            total = self._finished(which, sums[which], cell)
            is_candidate = which == _Gate.CANDIDATE
            return activated(layer, total) if is_candidate else layer.apply(Unary("sigmoid"), total)

        forget = gate(_Gate.FORGET, cell)
        if self._inputs.coupled:
            admitted = self._binary("subtract", layer.constant(np.float32(1)), forget)
        else:
            admitted = gate(_Gate.INPUT, cell)
        added = self._binary("multiply", gate(_Gate.CANDIDATE, cell), admitted)
        cell = self._binary("add", self._binary("multiply", forget, cell), added)
        cell = self._clipped(cell, self._cell_clip)
        hidden = self._binary("multiply", gate(_Gate.OUTPUT, cell), activated(layer, cell))
        if self._projection:
            hidden = self._clipped(self._projection(hidden), self._output_clip)
        return hidden, cell

    def _recurrence(self) -> Product:
        layer, indices = self._layer, self._inputs.recurrent_weights
        layer.option("DiagonalRecurrentTensors")  # TFLite goes by their shapes.
        if len(layer.input(indices[0]).shape) != 1:
            return float_product(layer, indices)
        diagonals = layer.constant(stacked(layer, indices, "float32", 1), "weights")
        return lambda hidden: self._binary(
            "multiply",
            concatenated(layer.builder, [hidden] * len(indices), 1, layer.name),
            diagonals,
        )

    def _peephole(self, index: int) -> Value:
        if self._layer.input(index).dtype == "float32":
            return self._layer.input(index)
        stored, scales = symmetric(self._layer, [index], rank=1)
        return self._layer.constant(stored * scales, "peephole")

    def _finished(self, gate: _Gate, total: Value, cell: Value) -> Value:
        layer, inputs = self._layer, self._inputs
        if gate in self._peepholes:
            total = self._binary(
                "add", total, self._binary("multiply", cell, self._peepholes[gate])
            )
        if gate in inputs.norms:
            gain, bias = layer.input(inputs.norms[gate]), layer.input(inputs.bias(gate))
            total = layer.apply(LayerNorm(epsilon=_NORM_EPSILON), total, gain, bias)
        return total

    def _binary(self, function: str, a: Value, b: Value) -> Value:
        return self._layer.apply(Binary(function), a, b)

    def _clipped(self, value: Value, limit: float) -> Value:
        return self._layer.apply(Clip(-limit, limit), value) if limit else value


class IntegerLstm:
    """TFLite calls it 8x8->16. It works out its scales in float32, and always activates by tanh."""

    def __init__(self, layer: Layer, inputs: LstmInputs, streams_at_once: int) -> None:
        self._layer, self._inputs, self.state_widths = layer, inputs, inputs.state_widths
        self._streams_at_once = streams_at_once
        if len(layer.source.intermediates) != _HIDDEN_INTERMEDIATE + 1:
            raise TilewrightError(
                f"it has {len(layer.source.intermediates)} intermediate tensors, and the integer "
                "LSTM with a 16-bit cell has 5; export it with a current converter"
            )
        layer.options_read.update(("FusedActivationFunction", "DiagonalRecurrentTensors"))
        self._cell_scale = np.float32(layer.quantization(inputs.cell).scale)
        exponent = int16_tables.exponent_of(float(self._cell_scale))
        if exponent is None or not 0 <= FRACTION_BITS + exponent <= MOST_INTEGER_BITS:
            raise TilewrightError(
                f"its cell has the scale {self._cell_scale:.3g}, and TFLite computes tanh only for "
                "the powers of two from 2**-15 to 2**-9; calibrate it on samples that take the "
                "cell to between 0.5 and 64, or export this layer in float32"
            )
        self._integer_bits = bits = FRACTION_BITS + exponent
        self._gate_scales = {gate: self._gate_scale(gate) for gate in inputs.gates}

        state = layer.quantization(inputs.hidden)
        weights, multipliers, shifts = self._weights(inputs.recurrent_weights, state.scale)
        shifts = layer.constant(np.asarray(shifts.data, np.int8), "shift")
        self._recurrence, self._recurrent = (
            LstmRecurrence(state.zero),
            (weights, multipliers, shifts),
        )
        limit = self._limit("CellClip", self._cell_scale, "int16")
        self._update = LstmCell(bits, inputs.coupled, *limit)
        hidden = self._intermediate(_HIDDEN_INTERMEDIATE)
        scale = to_fixed_point(float(np.float32(2.0 ** (-2 * FRACTION_BITS) / hidden.scale)))
        self._projection = self._projector(hidden, state)
        # Ahead of a projection, TFLite gives this zero point the wrong sign, and allows for that.
        self._squash = LstmHidden(bits, scale, -hidden.zero if self._projection else hidden.zero)

    def project(self, rows: Value) -> Value:
        layer, inputs, source = self._layer, self._inputs, self._layer.quantization()
        weights, *records = self._weights(inputs.weights, source.scale)
        biases = stacked(layer, inputs.biases, "int32", 1)
        bias = layer.constant(np.zeros_like(biases) if inputs.norms else biases, "bias")
        return layer.apply(
            QuantizedMatMul16x8(input_zero=source.zero), rows, weights, bias, *records
        )

    def step(self, projected: Value, state: Sequence[Value]) -> Sequence[Value]:
        layer, inputs, (hidden, cell) = self._layer, self._inputs, state
        gates = layer.apply(self._recurrence, projected, hidden, *self._recurrent)
        late = None
        if inputs.peepholes or inputs.norms:
            sums = _split(layer, inputs, gates)
            late = sums.pop(_Gate.OUTPUT) if inputs.peepholes else None  # It sees the new cell.
            parts = [self._finished(gate, total, cell) for gate, total in sums.items()]
            gates = concatenated(layer.builder, parts, 1, layer.name)
        gates = layer.apply(LstmActivation(inputs.units), gates)
        cell = layer.apply(self._update, gates, cell)
        if late:
            gates = layer.apply(LstmActivation(), self._finished(_Gate.OUTPUT, late, cell))
        hidden = layer.apply(self._squash, gates, cell)
        return self._projection(hidden) if self._projection else hidden, cell

    def _intermediate(self, position: int) -> Quantization:
        if (tensor := self._layer.source.intermediates[position]) is None:
            raise TilewrightError(f"its intermediate {position} is missing; export the model again")
        return self._layer.conversion.quantization(tensor)

    def _gate_scale(self, gate: _Gate) -> float:
        return self._intermediate(gate).scale if self._inputs.norms else 2.0**-_GATE_FRACTION_BITS

    def _weights(self, indices: Sequence[int], input_scale: float) -> tuple[Value, Value, Value]:
        """With the multipliers and the shifts that take their sums to the gates' scales."""
        weights, scales = symmetric(self._layer, indices)
        gate_scales = np.array([*self._gate_scales.values()], np.float32).repeat(self._inputs.units)
        multipliers, shifts = nearest_multipliers(scales * np.float32(input_scale) / gate_scales)
        constant = self._layer.constant
        return (
            constant(weights, "weights"),
            constant(multipliers, "multiplier"),
            constant(shifts, "shift"),
        )

    def _limit(self, option: str, scale: np.float32, dtype: str) -> tuple[int, int]:
        """A clip of less than a step is none."""
        whole = np.iinfo(dtype)
        steps = math.trunc(min(float(np.float32(_clip(self._layer, option)) / scale), whole.max))
        return (-steps, steps) if steps else (whole.min, whole.max)

    def _projector(self, hidden: Quantization, state: Quantization) -> Product | None:
        layer, inputs = self._layer, self._inputs
        limit = self._limit("ProjClip", np.float32(layer.output_quantization.scale), "int8")
        if not layer.has(inputs.projection):
            return None
        weights, scales = symmetric(layer, [inputs.projection])
        bias = hidden.zero * weights.sum(axis=1, dtype=np.int32)
        if layer.has(inputs.projection_bias):
            bias += stacked(layer, [inputs.projection_bias], "int32", 1)
        records = nearest_multipliers(scales * np.float32(hidden.scale) / np.float32(state.scale))
        constants = [layer.constant(array, "projection") for array in (weights, bias, *records)]
        op = QuantizedMatMul(output=Requantization(state.zero, *limit))
        return lambda rows: layer.apply(op, rows, *constants)

    def _finished(self, gate: _Gate, total: Value, cell: Value) -> Value:
        layer, inputs = self._layer, self._inputs
        if gate in inputs.peepholes:
            index = inputs.peepholes[gate]
            real = 2.0 ** (self._integer_bits - FRACTION_BITS) * layer.quantization(index).scale
            scale = to_fixed_point(float(np.float32(real / self._gate_scales[gate])))
            total = layer.apply(LstmPeephole(scale), total, cell, self._peephole(index))
        if gate in inputs.norms:
            gain, bias = layer.input(inputs.norms[gate]), layer.input(inputs.bias(gate))
            real = layer.quantization(inputs.norms[gate]).scale
            least = max(int(_LEAST_VARIANCE_PER_SCALE * np.float32(real)), 1)
            op = LstmLayerNorm(to_fixed_point(real * 2**_GATE_FRACTION_BITS), least)
            total = layer.apply(op, total, gain, bias)
        return total

    def _peephole(self, index: int) -> Value:
        """TFLite counts these by the outputs, so after a projection the last units have none."""
        layer, units, outputs = (
            self._layer,
            self._inputs.units,
            self.state_widths[self._inputs.hidden],
        )
        if outputs == units:
            return layer.input(index)
        if outputs > units or self._streams_at_once > 1:
            raise TilewrightError(
                f"with {units} units projected to {outputs} outputs, TFLite misplaces the "
                "peepholes of an integer LSTM; export this layer in float32"
            )
        return layer.constant(layer.known(index) * (np.arange(units) < outputs), "peephole")
