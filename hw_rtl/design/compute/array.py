"""The multiplier array, which gemm and depthwise share."""

from collections.abc import Sequence
from functools import reduce
from operator import add
from typing import Any

from amaranth import Cat, Const, Module, Mux, Signal, Value, signed
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import ceil_log2

from tilewright.accel.config import Config
from tilewright.accel.sparse_weights import GROUP, INDEX_BITS, KEPT, WEIGHTS_PER_VALUE
from tilewright.accel.timing import scanned_lines
from tilewright.hw_rtl.design.compute.multipliers import array_product
from tilewright.hw_rtl.design.signals import first_of, named, pick, registered, signed_bytes

OPERAND = signed(9)
"""An int8 less its zero point."""
_CHAIN = 4
"""This many products are added one after another, which DSP48s do with their own adders."""
_GROUP_SUM = signed(2 * OPERAND.width + ceil_log2(_CHAIN))


def window_lines(config: Config) -> int:
    return scanned_lines(config) if config.units.line_buffers else 1


class MultiplierArray(wiring.Component):
    """Each multiplier has an input register. A gemm gives input i to all of row i. A sliding window
    is some `lines` of `line_taps` rows each. Vector n of `newest` enters at the last row of line n,
    and what the line held moves one row nearer to row 0. `lines` and `line_taps` must come a cycle
    before the first inputs. Three cycles after its inputs and its tile, `sums` is each column's dot
    product, ready for a register.

    A sparse array has twice the inputs. While it `skips`, rows 2g and 2g + 1 are given the four
    inputs from 4g on, of which each multiplier takes the one that its index names."""

    def __init__(self, config: Config) -> None:
        self._config = config
        self._rows, self._columns = config.gemm.block_in, config.gemm.block_out
        lines, self._is_sparse = window_lines(config), config.gemm.is_sparse
        inputs = self._rows * (WEIGHTS_PER_VALUE if self._is_sparse else 1)
        sparse = {"skips": In(1), "indices": In(INDEX_BITS * config.multipliers)}
        super().__init__(
            {
                "clear": In(1),
                "broadcast": In(1),  # the first vector of `newest` must then be zeros
                "slide": In(1),
                "restart": In(1),  # with `slide`: the window forgets what it held
                "lines": In(range(lines + 1)),
                "line_taps": In(range(self._rows + 1)),
                "inputs": In(OPERAND).array(inputs),
                "newest": In(OPERAND).array(lines, self._columns),
                "tile": In(8 * config.multipliers),
                "weight_zero": In(signed(8)),
                "sums": Out(signed(18 + ceil_log2(self._rows))).array(self._columns),
            }
            | (sparse if self._is_sparse else {})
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
        for j, total in enumerate(self.sums):
            products = []
            for i, row in enumerate(window):
                weight = tile[i * self._columns + j] - self.weight_zero
                weight = registered(m, weight, f"weight_{i}_{j}")
                product = array_product(m, self._config, i, j, weight, row[j])
                products.append(registered(m, product, f"product_{i}_{j}"))
            groups = [
                registered(m, reduce(add, products[i : i + _CHAIN]), f"group_{i}_{j}", _GROUP_SUM)
                for i in range(0, self._rows, _CHAIN)
            ]
            m.d.comb += total.eq(_add_in_pairs(groups))
        return m

    def _fill_row(self, m: Module, i: int, window: list[list[Signal]]) -> None:
        """Rows past the last tap stay zero, whatever weights they meet."""
        lines = [line for line in range(len(self.newest)) if (i + 1) % (line + 1) == 0]
        ends = [(self.line_taps == (i + 1) // (line + 1)) & (self.lines > line) for line in lines]
        ends_line: list[Value] = [registered(m, end, f"ends_{i}_{n}") for n, end in enumerate(ends)]
        ends_line[0] = named(m, ends_line[0] | self.broadcast, f"takes_{i}")
        following = Cat(window[i + 1]) if i + 1 < self._rows else Const(0)
        moved = first_of(ends_line, [*(Cat(self.newest[line]) for line in lines), following])
        # Joining the two with an OR takes half the LUTs that choosing between them does.
        shared = self._chosen_inputs(m, i) if self._is_sparse else self._same_inputs(m, i)
        with m.If(self.clear | self.slide & self.restart & ~Cat(ends_line).any()):
            m.d.sync += Cat(window[i]).eq(0)
        with m.Elif(self.broadcast | self.slide):
            m.d.sync += Cat(window[i]).eq(moved | shared)

    def _same_inputs(self, m: Module, i: int) -> Value:
        """What a gemm gives each multiplier of a row, or else zeros."""
        shared = named(m, Mux(self.broadcast, self.inputs[i], 0), f"broadcast_{i}")
        return shared[: OPERAND.width].replicate(self._columns)

    def _chosen_inputs(self, m: Module, i: int) -> Value:
        """The same in a sparse array. For a dense tile, each takes the row's own input."""
        first = i // KEPT * GROUP
        offered = [Mux(self.skips, self.inputs[first], self.inputs[i])]
        offered += [self.inputs[first + n] for n in range(1, GROUP)]
        choices: list[Value] = [
            named(m, Mux(self.broadcast, value, 0)[: OPERAND.width], f"choice_{i}_{n}")
            for n, value in enumerate(offered)
        ]
        indices = self.indices.word_select(i, INDEX_BITS * self._columns)
        indices = named(m, Mux(self.skips, indices, 0), f"indices_{i}")
        return Cat(pick(choices, indices.word_select(j, INDEX_BITS)) for j in range(self._columns))


def _add_in_pairs(terms: Sequence[Value]) -> Value:
    half = len(terms) // 2
    return _add_in_pairs(terms[:half]) + _add_in_pairs(terms[half:]) if half else terms[0]
