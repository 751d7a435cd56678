"""The parts of one step of TFLite's integer LSTM and SVDF, bit for bit.

The hidden state is int8, and the gates and the cell are int16 with no zero point. A row of gates
has them side by side: the candidate, the forget gate, any input gate, and last the output gate.
A scale is a (multiplier, shift), and rounds twice.
"""

import numpy as np

from tilewright.accel.errors import TilewrightError
from tilewright.accel.isa import Rounding
from tilewright.compiler.graph.operator import Operator, OpKind, operator
from tilewright.compiler.loops import te
from tilewright.compiler.loops.expr import Expr
from tilewright.compiler.loops.index import Var
from tilewright.compiler.loops.te import Tensor
from tilewright.compiler.ops.arithmetic import centered, rescale, saturate
from tilewright.compiler.ops.int16_layers import of_channel
from tilewright.compiler.ops.shapes import expect, matrix_product
from tilewright.compiler.ops.tflite_int16 import HIGHEST, LOWEST
from tilewright.compiler.ops.tflite_sigmoid import FRACTION_BITS, MOST_INTEGER_BITS, sigmoid

GATE_INTEGER_BITS = 3
"""Of a gate before its activation."""


def _stored(value: Expr, low: int = LOWEST, high: int = HIGHEST) -> Expr:
    return te.clamp(value, low, high).astype("int16")


def _expect_shape(tensor: Tensor, dtype: str, shape: tuple[int, ...]) -> None:
    expect(tensor, dtype)
    if tensor.shape != shape:
        raise TilewrightError(f"'{tensor.name}' is {list(tensor.shape)} and must be {list(shape)}")


def _check_cell(gates: Tensor, cell: Tensor, gate_count: int, integer_bits: int) -> None:
    expect(gates, "int16", rank=2)
    expect(cell, "int16", rank=2)
    if gates.shape[0] != cell.shape[0] or gates.shape[1] < gate_count * cell.shape[1]:
        raise TilewrightError(
            f"{list(gates.shape)} does not hold {gate_count} gates for a cell of {list(cell.shape)}"
        )
    if not 0 <= integer_bits <= MOST_INTEGER_BITS:
        raise TilewrightError(f"a cell has 0 to {MOST_INTEGER_BITS} integer bits")


@operator("lstm_recurrence", OpKind.REDUCTION)
class LstmRecurrence(Operator):
    """The gates, plus the hidden state times the transpose of the weights. Each channel of that
    product has a scale of its own."""

    hidden_zero: int = 0

    def compute(
        self, gates: Tensor, hidden: Tensor, weights: Tensor, multiplier: Tensor, shift: Tensor
    ) -> Tensor:
        expect(hidden, "int8", rank=2)
        expect(weights, "int8", rank=2)
        sums = matrix_product(
            hidden,
            weights,
            lambda x, w: centered(x, self.hidden_zero) * centered(w, 0),
            lambda total, _: total,
        )
        _expect_shape(gates, "int16", sums.shape)
        _expect_shape(multiplier, "int32", sums.shape[1:])
        _expect_shape(shift, "int8", sums.shape[1:])

        def element(row: Var, c: Var) -> Expr:
            scaled = rescale(sums[row, c], multiplier[c], shift[c], Rounding.DOUBLE)
            return _stored(scaled + gates[row, c].astype("int64"))

        return te.compute(gates.shape, element, "recurred")


@operator("lstm_peephole", OpKind.BROADCAST)
class LstmPeephole(Operator):
    """One gate, plus the cell times a weight for each unit, rescaled."""

    scale: tuple[int, int]

    def compute(self, gate: Tensor, cell: Tensor, weights: Tensor) -> Tensor:
        expect(gate, "int16", rank=2)
        _expect_shape(cell, "int16", gate.shape)
        _expect_shape(weights, "int16", gate.shape[1:])

        def element(row: Var, c: Var) -> Expr:
            product = cell[row, c].astype("int32") * weights[c].astype("int32")
            scaled = rescale(product, *self.scale, Rounding.DOUBLE)
            return _stored(scaled + gate[row, c].astype("int64"))

        return te.compute(gate.shape, element, "peephole")


@operator("lstm_activation", OpKind.OPAQUE)
class LstmActivation(Operator):
    """tanh of the first `tanh_count` columns, which are the candidate, and the logistic function of
    the others."""

    tanh_count: int = 0

    def compute(self, gates: Tensor) -> Tensor:
        expect(gates, "int16", rank=2)
        is_logistic = (np.arange(gates.shape[1]) >= self.tanh_count).astype(np.int64)

        def element(*at: Var) -> Expr:
            chosen = of_channel(is_logistic, at, "is_logistic")
            return sigmoid(gates[at].astype("int32"), GATE_INTEGER_BITS, chosen).astype("int16")

        return te.compute(gates.shape, element, "activated")


@operator("lstm_cell", OpKind.OPAQUE)
class LstmCell(Operator):
    """The next cell, `forget * cell + input * candidate`, held between `low` and `high`. If the
    gates are `coupled`, the input gate is one less the forget gate."""

    integer_bits: int
    coupled: bool = False
    low: int = LOWEST
    high: int = HIGHEST

    def compute(self, gates: Tensor, cell: Tensor) -> Tensor:
        _check_cell(gates, cell, 2 if self.coupled else 3, self.integer_bits)

        def element(row: Var, c: Var) -> Expr:
            def gate(position: int) -> Expr:
                return gates[row, c + position * cell.shape[1]].astype("int32")

            candidate, forget = gate(0), gate(1)
            admitted = HIGHEST - forget if self.coupled else gate(2)
            kept = rescale(cell[row, c], forget, FRACTION_BITS, Rounding.AWAY)
            added = rescale(candidate, admitted, FRACTION_BITS + self.integer_bits, Rounding.AWAY)
            return _stored(kept + added, self.low, self.high)

        return te.compute(cell.shape, element, "next_cell")


@operator("lstm_hidden", OpKind.OPAQUE)
class LstmHidden(Operator):
    """The last of the gates times tanh of the cell, rescaled to int8."""

    integer_bits: int
    scale: tuple[int, int]
    zero: int = 0

    def compute(self, gates: Tensor, cell: Tensor) -> Tensor:
        _check_cell(gates, cell, 1, self.integer_bits)

        def element(row: Var, c: Var) -> Expr:
            gate = gates[row, c + (gates.shape[1] - cell.shape[1])].astype("int32")
            tanh = sigmoid(cell[row, c].astype("int32"), self.integer_bits, te.const(0, "int32"))
            scaled = rescale(gate * tanh, *self.scale, Rounding.DOUBLE)
            return saturate(scaled + self.zero, -128, 127)

        return te.compute(cell.shape, element, "hidden")


@operator("svdf_filter", OpKind.REDUCTION)
class SvdfFilter(Operator):
    """For each unit of `memory[rows, units, K]`, its dot product with the unit's weights, plus its
    bias, rescaled to int8. The sum wraps in int32."""

    scale: tuple[int, int]
    zero: int = 0

    def compute(self, memory: Tensor, weights: Tensor, bias: Tensor) -> Tensor:
        expect(memory, "int16", rank=3)
        _expect_shape(weights, "int16", memory.shape[1:])
        _expect_shape(bias, "int32", memory.shape[1:2])
        k = te.reduce_axis(memory.shape[2])

        def element(row: Var, c: Var) -> Expr:
            total = te.sum(memory[row, c, k].astype("int32") * weights[c, k].astype("int32"), k)
            scaled = rescale(total + bias[c], *self.scale, Rounding.DOUBLE)
            return saturate(scaled + self.zero, -128, 127)

        return te.compute(memory.shape[:2], element, "filtered")
