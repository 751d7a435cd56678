"""The multiplier array, which gemm and depthwise share."""

from typing import Any

from amaranth import Cat, Const, Module, Mux, Signal, Value, signed
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from tilewright.accel.config import Config
from tilewright.accel.timing import scanned_lines
from tilewright.hw_rtl.design.signals import pick, registered, signed_bytes

OPERAND = signed(9)
"""An int8 less its zero point."""


def window_lines(config: Config) -> int:
    return scanned_lines(config) if config.units.line_buffers else 1


class MultiplierArray(wiring.Component):
    """Each multiplier has an input register. A gemm gives input i to all of row i. A sliding window
    is some `lines` of `line_taps` rows each. Vector n of `newest` enters at the last row of line n,
    and what the line held moves one row nearer to row 0. Four cycles after its inputs and its tile,
    `sums` holds each column's dot product."""

    def __init__(self, config: Config) -> None:
        self._rows, self._columns = config.gemm.block_in, config.gemm.block_out
        lines = window_lines(config)
        super().__init__(
            {
                "clear": In(1),
                "broadcast": In(1),
                "slide": In(1),
                "restart": In(1),  # with `slide`: the window forgets what it held
                "lines": In(range(lines + 1)),
                "line_taps": In(range(self._rows + 1)),
                "inputs": In(OPERAND).array(self._rows),
                "newest": In(OPERAND).array(lines, self._columns),
                "tile": In(8 * config.multipliers),
                "weight_zero": In(signed(8)),
                "sums": Out(signed(18 + exact_log2(self._rows))).array(self._columns),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        window = [
            [Signal(OPERAND, name=f"input_{i}_{j}", reset_less=True) for j in range(self._columns)]
            for i in range(self._rows)
        ]
        for i in range(self._rows):
            self._fill_row(m, i, window)

        tile = signed_bytes(self.tile)
        early_levels = (exact_log2(self._rows) + 1) // 2
        for j, total in enumerate(self.sums):
            products = []
            for i, row in enumerate(window):
                weight = tile[i * self._columns + j] - self.weight_zero
                weight = registered(m, weight, f"weight_{i}_{j}")
                products.append(registered(m, row[j] * weight, f"product_{i}_{j}"))
            groups = _add_pairs(products, early_levels)
            groups = [registered(m, group, f"group_{g}_{j}") for g, group in enumerate(groups)]
            (column,) = _add_pairs(groups, exact_log2(len(groups)))
            m.d.comb += total.eq(registered(m, column, f"column_{j}"))
        return m

    def _fill_row(self, m: Module, i: int, window: list[list[Signal]]) -> None:
        """Rows past the last tap stay zero, whatever weights they meet."""
        following = Cat(window[i + 1]) if i + 1 < self._rows else Const(0)
        sources = [following, self.inputs[i].replicate(self._columns)]
        choice = Signal(range(len(sources) + len(self.newest)), name=f"source_{i}")
        for line, vector in enumerate(self.newest):
            taps, remainder = divmod(i + 1, line + 1)
            if not remainder:
                with m.If((self.line_taps == taps) & (self.lines > line)):
                    m.d.comb += choice.eq(len(sources))
                sources.append(Cat(vector))
        with m.If(self.broadcast):
            m.d.comb += choice.eq(1)
        chosen = pick(sources[:4] + [Const(0)] * (4 - len(sources)), choice)
        for number, source in list(enumerate(sources))[4:]:
            chosen = Mux(choice == number, source, chosen)
        with m.If(self.clear | self.slide & self.restart & (choice == 0)):
            m.d.sync += Cat(window[i]).eq(0)
        with m.Elif(self.broadcast | self.slide):
            m.d.sync += Cat(window[i]).eq(chosen)


def _add_pairs(terms: list[Value], levels: int) -> list[Value]:
    for _ in range(levels):
        terms = [left + right for left, right in zip(terms[::2], terms[1::2], strict=True)]
    return terms
