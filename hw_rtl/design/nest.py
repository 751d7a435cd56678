"""Loop nests in hardware."""

from collections.abc import Mapping, Sequence
from typing import Any

from amaranth import Cat, Module, Shape, Signal, Value

from tilewright.accel.errors import TilewrightError
from tilewright.hw_rtl.design.signals import at_most, low_ones, named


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
        """`first + sum(index * stride)`. Each strided loop keeps the value it last advanced to."""
        m, advances = self._m, self.advances if advances is None else advances
        loops = sorted(strides)
        kept = [Signal(shape, name=f"{name}_{loop:d}", reset_less=True) for loop in loops]
        for depth, loop in enumerate(loops):
            is_outermost = depth + 1 == len(loops)
            outer, restart = (
                (len(advances), first) if is_outermost else (loops[depth + 1], kept[depth + 1])
            )
            with m.If(advances[loop]):
                advanced = kept[depth] + strides[loop]
                m.d.sync += [register.eq(advanced) for register in kept[: depth + 1]]
            if outer > loop + 1:
                with m.If(advances[loop + 1 : outer].any()):
                    m.d.sync += [register.eq(restart) for register in kept[: depth + 1]]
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
        nest, run_bytes = self._nest, Value.cast(run_bytes)
        bytes_left = nest.walk("bytes_left", run_bytes.shape(), run_bytes, {0: -block})
        at_end = [bytes_left <= block]
        for loop, extent in enumerate(map(Value.cast, reversed(extents)), start=1):
            at_end.append(nest.walk("index", extent.shape(), 1, {loop: 1}) == extent)
        self.last = named(m, self.active & Cat(at_end).all(), "last")
        """Whether this is the last step."""
        wanted = low_ones(at_most(bytes_left, block), block)
        self.mask = named(m, wanted & self.active.replicate(block), "mask")
        """A bit for each byte of this step; none unless it is `active`."""

        setup, moves = Signal(name="setup"), self.active & self.advance
        for loop, is_at_end in enumerate(at_end):
            m.d.comb += nest.advances[loop].eq(moves & Cat(at_end[:loop]).all() & ~is_at_end)
        m.d.comb += nest.advances[-1].eq(setup)
        m.d.sync += [setup.eq(start), self.active.eq(setup | self.active & ~(moves & self.last))]

    def address(self, first: Value, *strides: Value | int, item_bytes: int = 1) -> Signal:
        """Where an operand is at this step, given its stride for each of the extents.
        `item_bytes` is how far it moves for each byte of the run."""
        if len(strides) != len(self._nest.advances) - 2:
            raise TilewrightError("Walk.address takes one stride for each of the walk's extents")
        by_loop = dict(enumerate([self._block * item_bytes, *reversed(strides)]))
        return self._nest.walk("address", Value.cast(first).shape(), first, by_loop)
