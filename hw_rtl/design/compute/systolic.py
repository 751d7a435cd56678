"""The weight-stationary systolic array. Data passes only between neighbouring cells."""

from typing import Any

from amaranth import Const, Module, Mux, Shape, Signal, Value, signed
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import ceil_log2

from tilewright.accel.config import Config
from tilewright.hw_rtl.design.compute.array import OPERAND
from tilewright.hw_rtl.design.compute.multipliers import array_product
from tilewright.hw_rtl.design.signals import history, named, pick, registered, signed_bytes

_Grid = list[list[Signal]]
"""A register in each cell, by row and column."""


class SystolicArray(wiring.Component):
    """Cell (i, j) works on a step i + j cycles after cell (0, 0). It multiplies its input by its
    weight, adds the sum from the cell above, and hands that down.

    A gemm's input i enters row i and moves right. A sliding window's input j enters column j and
    moves down, a row for each step, so that row i holds the input of i steps ago.

    `tile` comes a cycle after `load`, and holds for as many cycles as there are rows, during which
    it shifts down into the cells' second weight registers. It serves the steps that come from
    rows + 2 cycles after `load`. Their `sums` follow rows + columns cycles after their `inputs`.
    """

    def __init__(self, config: Config) -> None:
        self._config = config
        self._rows, self._columns = config.gemm.block_in, config.gemm.block_out
        super().__init__(
            {
                "load": In(1),
                "tile": In(8 * config.multipliers),
                "weight_zero": In(signed(8)),
                "slides": In(1),
                "taps": In(range(self._rows + 1)),  # of a sliding window
                "valid": In(1),
                "inputs": In(OPERAND).array(max(self._rows, self._columns)),
                "sums": Out(_sum_shape(self._rows)).array(self._columns),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        inputs, weights = self._pass_inputs(m), self._hold_weights(m)
        for j, port in enumerate(self.sums):
            total: Value = Const(0)
            for i in range(self._rows):
                total = total + array_product(m, self._config, i, j, weights[i][j], inputs[i][j])
                total = registered(m, total, f"sum_{i}_{j}", _sum_shape(i + 1))
            m.d.comb += port.eq(history(m, total, self._columns - 1 - j, f"column_{j}")[-1])
        return m

    def _registers(self, name: str) -> _Grid:
        return [
            [Signal(OPERAND, name=f"{name}_{i}_{j}", reset_less=True) for j in range(self._columns)]
            for i in range(self._rows)
        ]

    def _wave(self, m: Module, strobe: Value, name: str) -> list[Value]:
        """A strobe as it reaches each diagonal i + j. One that outlives a reset does no harm, since
        it leaves the array ahead of the next step."""
        return history(m, strobe, self._rows + self._columns - 2, name)

    def _pass_inputs(self, m: Module) -> _Grid:
        inputs, moves = self._registers("input"), self._wave(m, self.valid, "moves")
        skewed = [history(m, value, n, f"skewed_{n}")[-1] for n, value in enumerate(self.inputs)]
        for i, row in enumerate(inputs):
            for j, register in enumerate(row):
                left = row[j - 1] if j else skewed[i]
                # The cell above has moved on a cycle ago, so it hands down what it held before.
                above = registered(m, inputs[i - 1][j], f"earlier_{i}_{j}") if i else skewed[j]
                with m.If(moves[i + j]):
                    m.d.sync += register.eq(Mux(self.slides, above, left))
        return inputs

    def _hold_weights(self, m: Module) -> _Grid:
        """A row starts to shift as its weights are put to use, and all rows stop together."""
        weights, coming = self._registers("weight"), self._registers("next_weight")
        is_loading, row = Signal(), Signal(range(self._rows))  # the row whose weights enter
        with m.If(self.load):
            m.d.sync += [is_loading.eq(1), row.eq(self._rows - 1)]
        with m.Elif(is_loading):
            m.d.sync += [is_loading.eq(row != 0), row.eq(row - 1)]
        entering = self._weights_for(m, row)
        is_loaded = history(m, is_loading & (row == 0), 2, "is_loaded")[-1]
        swaps = self._wave(m, is_loaded, "swaps")
        for i in range(self._rows):
            has_reached = is_loading & (row < self._rows - i)
            _, *shifts = history(m, has_reached, self._columns, f"shifts_{i}")
            for j in range(self._columns):
                with m.If(shifts[j]):
                    m.d.sync += coming[i][j].eq(coming[i - 1][j] if i else entering[j])
                with m.If(swaps[i + j]):
                    m.d.sync += weights[i][j].eq(coming[i][j])
        return weights

    def _weights_for(self, m: Module, row: Value) -> list[Value]:
        """Those of one row, less their zero point; column j's come j + 1 cycles later. A window's
        taps are turned over, since its newest input is at the top, and other rows get zeros."""
        source = named(m, Mux(self.slides, self.taps - 1 - row, row), "source")
        lines = [self.tile.word_select(i, 8 * self._columns) for i in range(self._rows)]
        line = named(m, pick(lines, source[: ceil_log2(self._rows)]), "line")
        is_unused = named(m, source < 0, "is_unused")
        return [
            history(m, Mux(is_unused, 0, byte - self.weight_zero), j + 1, f"entering_{j}")[-1]
            for j, byte in enumerate(signed_bytes(line))
        ]


def _sum_shape(products: int) -> Shape:
    return signed(2 * OPERAND.width + ceil_log2(products))
