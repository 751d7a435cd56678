"""Loop nests in hardware."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

from amaranth import Cat, Module, Mux, Shape, Signal, Value

from tilewright.accel.errors import TilewrightError
from tilewright.hw_rtl.design.signals import is_less, low_ones, named, one_of


class Loops:
    """The counters of a loop nest, numbered from the innermost. Whether a counter is at its end is
    worked out an iteration ahead, so that no comparison lies between it and what it enables."""

    def __init__(self, m: Module, loops: int, setup: Value) -> None:
        self._m, self._setup = m, setup
        self.iterates = Signal(name="iterates")
        """Drive it high to move on to the next iteration."""
        self.at_end = Signal(loops, name="at_end", init=(1 << loops) - 1)
        """A loop that is not counted has one iteration, unless its bit is driven."""
        self.is_last: dict[int, Signal] = {}
        """The counted loops' bits of `at_end`. Drive other bits from these: Verilator takes a
        signal that depends on its own bits for a circle."""
        self.at_start = Signal(loops, name="at_start", reset_less=True)
        moves = [self.iterates & self.at_end[:loop].all() for loop in range(loops)]
        self._moves = named(m, Cat(move | setup for move in moves), "moves")
        self.advances = named(m, Cat(Cat(moves) & ~self.at_end, setup), "advances")
        """For a `Nest`."""

    def restarts(self, loop: int) -> Value:
        """Whether a loop starts again, if it moves in this cycle."""
        return self._setup | self.at_end[loop]

    def count(
        self, loop: int, name: str, extent: Value, step: Value | int = 1, once: Value | int = 0
    ) -> Signal:
        """What is left of `extent`, of which an iteration takes `step`. Whenever the loop starts it
        reads `extent`, and `once`, which cuts it to one iteration."""
        m, step = self._m, Value.cast(step)
        left, is_last = (
            Signal(shape, name=f"{name}_{suffix}", reset_less=True)
            for shape, suffix in ((extent.shape(), "left"), (1, "is_last"))
        )
        with m.If(self._moves[loop]):
            m.d.sync += self.at_start[loop].eq(self.restarts(loop))
            with m.If(self.restarts(loop)):
                m.d.sync += [left.eq(extent), is_last.eq(_fits(extent, step) | once)]
            with m.Else():
                m.d.sync += [left.eq(left - step), is_last.eq(_fits(left, step.shift_left(1)))]
        m.d.comb += self.at_end[loop].eq(is_last)
        self.is_last[loop] = is_last
        return left

    def taken(self, loop: int, left: Value, step: Value | int) -> Value:
        """How much of a counted loop's extent this iteration has: `step`, or less in the last."""
        return Mux(self.at_end[loop], left[: len(Value.cast(step))], step)


def _fits(count: Value, limit: Value) -> Value:
    """`count <= limit`, for a limit of few bits."""
    return ~count[len(limit) :].any() & ~is_less(limit, count[: len(limit)])


class Nest:
    """Builds values that are affine in the loop indices, from adders alone. Loops are numbered
    from the innermost. The outermost advances once, before the first step."""

    def __init__(self, m: Module, loops: int) -> None:
        self._m = m
        self.advances = Signal(loops)
        """One-hot: the loop that advances in this cycle. Those inside it start again."""

    def walk(
        self,
        name: str,
        shape: Shape,
        first: Value | int,
        strides: Mapping[Any, Value | int],
        advances: Value | None = None,
    ) -> Signal:
        """`first + sum(index * stride)`, from one adder. Each strided loop keeps the value that it
        last advanced to, which is also where the loops inside it start again."""
        m, advances = self._m, self.advances if advances is None else advances
        loops = sorted(strides)
        kept = [Signal(shape, name=f"{name}_{loop:d}", reset_less=True) for loop in loops]
        bounds = pairwise([loops[0], *(loop + 1 for loop in loops), len(advances)])
        base = one_of([advances[inner:outer].any() for inner, outer in bounds], [*kept, first])
        stride = one_of([advances[loop] for loop in loops], [strides[loop] for loop in loops])
        advanced = named(m, base + stride, f"next_{name}", shape)
        for loop, register in zip(loops, kept, strict=True):
            with m.If(advances[loop:].any()):
                m.d.sync += register.eq(advanced)
        return kept[0]


class Walk:
    """Steps through operands of the shape that `reads` and `writes` describe: a run of bytes,
    `block` at a time, inside loops whose `extents` are given outermost first.

    It is `active` from two cycles after `start`, and stays at each step until a cycle in which
    `advance` is high. If nothing drives `advance`, it takes a step in every cycle.
    """

    def __init__(
        self, m: Module, start: Value, run_bytes: Value, extents: Sequence[Value], block: int
    ) -> None:
        self._block, self._nest = block, Nest(m, len(extents) + 2)
        self.active, self.advance = Signal(name="active"), Signal(name="advance", init=1)
        setup = Signal(name="setup")
        loops = Loops(m, len(extents) + 1, setup)
        bytes_left = loops.count(0, "bytes", Value.cast(run_bytes), block)
        for loop, extent in enumerate(reversed(extents), start=1):
            loops.count(loop, "steps", Value.cast(extent))
        self.last = named(m, self.active & loops.at_end.all(), "last")
        """Whether this is the last step."""
        wanted = low_ones(loops.taken(0, bytes_left, block), block)
        self.mask = named(m, wanted & self.active.replicate(block), "mask")
        """A bit for each byte of this step; none unless it is `active`."""

        m.d.comb += [
            loops.iterates.eq(self.active & self.advance),
            self._nest.advances.eq(loops.advances),
        ]
        ends = self.advance & self.last
        m.d.sync += [setup.eq(start), self.active.eq(setup | self.active & ~ends)]

    def address(self, first: Value, *strides: Value | int, item_bytes: int = 1) -> Signal:
        """Where an operand is at this step, given its stride for each of the extents.
        `item_bytes` is how far it moves for each byte of the run."""
        if len(strides) != len(self._nest.advances) - 2:
            raise TilewrightError("Walk.address takes one stride for each of the walk's extents")
        by_loop = dict(enumerate([self._block * item_bytes, *reversed(strides)]))
        return self._nest.walk("address", Value.cast(first).shape(), first, by_loop)
