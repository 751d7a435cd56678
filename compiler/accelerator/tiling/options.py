"""An option is one way for a block to run: an intrinsic that fits it, and the operands to move."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from tilewright.accel.config import Config
from tilewright.accel.memories import Memory
from tilewright.accel.timing import Count, ceil_div
from tilewright.compiler.accelerator.codegen.allocation import memory_of
from tilewright.compiler.accelerator.codegen.calls import Instructions
from tilewright.compiler.loops.expr import GLOBAL, Buffer, Load
from tilewright.compiler.loops.index import Var
from tilewright.compiler.loops.intrinsic import IMMEDIATE
from tilewright.compiler.schedule.fits import Fit

TileSizes = Mapping[Var, Count]
"""The tile size of each loop that the intrinsic absorbs; an array holds many candidates."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Stream:
    """An operand that has to pass through a scratchpad."""

    name: str
    """As the intrinsic calls it."""
    scope: str
    pattern: Load
    sources: tuple[Load, ...]
    """What the block accesses. Only a packed operand can have none."""
    loops: frozenset[Var]
    """Those that move through it."""
    is_packed: bool
    is_result: bool
    is_table: bool
    """Whether data indexes it, so that every call needs all of it."""
    is_padded: bool

    @property
    def buffer(self) -> Buffer:
        return self.sources[0].buffer

    @property
    def is_activation(self) -> bool:
        return self.scope == Memory.ACTIVATION

    @property
    def memory(self) -> Memory:
        return memory_of(self.scope)

    @property
    def route(self) -> tuple[str, str]:
        """The scopes that it is copied from and to."""
        return (self.scope, GLOBAL) if self.is_result else (GLOBAL, self.scope)

    def joined(self, other: Stream) -> Stream:
        return replace(
            self,
            sources=(*self.sources, *other.sources),
            loops=self.loops | other.loops,
            is_table=self.is_table or other.is_table,
            is_padded=self.is_padded or other.is_padded,
        )

    def is_among(self, buffer_names: frozenset[str]) -> bool:
        """Whether the intrinsic uses one of those buffers as it is, and not a packed copy."""
        return not self.is_packed and self.buffer.name in buffer_names


def streams_of(fit: Fit) -> list[Stream]:
    """Operands that are parts of one buffer travel together."""
    streams: dict[object, Stream] = {}
    for tensor in fit.intrinsic.tensors:
        operand = fit.intrinsic.operand(tensor)
        if operand.scope == IMMEDIATE:
            continue
        pairs = [pair for pair in fit.values.pairs if pair.pattern.buffer is tensor]
        sources = tuple(pair.found for pair in pairs if isinstance(pair.found, Load))
        stream = Stream(
            name=tensor.name,
            scope=operand.scope,
            pattern=pairs[0].pattern,
            sources=sources,
            loops=frozenset().union(*(source.variables for source in sources)),
            is_packed=operand.packed,
            is_result=tensor is fit.intrinsic.description,
            is_table=pairs[0].whole,
            is_padded=bool(pairs[0].guards),
        )
        key = tensor if operand.packed else (stream.buffer, stream.scope)
        streams[key] = streams[key].joined(stream) if key in streams else stream
    return list(streams.values())


class Option:
    """Everything that it says of cycles comes from the intrinsic's own declaration."""

    def __init__(self, fit: Fit, config: Config) -> None:
        assert isinstance(fit.intrinsic.implementation, Instructions)
        self.fit, self.config, self.intrinsic = fit, config, fit.intrinsic
        self.streams = streams_of(fit)
        self._instructions = fit.intrinsic.implementation

    @property
    def identity(self) -> tuple[str, dict[str, str]]:
        """What tells it from a block's other options: the intrinsic, and each axis's loop."""
        return self.intrinsic.name, {axis: loop.name for axis, loop in self.fit.axes.items()}

    @property
    def latency_cycles(self) -> int:
        return self._instructions.latency_cycles

    @property
    def only_saves_launches(self) -> bool:
        return self._instructions.only_saves_launches

    @property
    def outer_calls(self) -> int:
        """The calls that it needs even with no limit on a tile's size."""
        return math.prod(loop.extent for loop in self.fit.outer)

    @property
    def leaves_lanes_idle(self) -> bool:
        """Whether no loop stands for one of the axes that the intrinsic runs at once."""
        flexible = self.intrinsic.flexible.items()
        return any(kind.block > 1 and axis not in self.fit.axes for axis, kind in flexible)

    @cached_property
    def read_together(self) -> tuple[Stream, ...]:
        """Two streams that should keep to different banks, if it has such."""
        by_name = {stream.name: stream for stream in self.streams}
        names = self.intrinsic.read_together
        return tuple(by_name[name] for name in names) if by_name.keys() >= {*names} else ()

    def is_loaded_beside(self, stream: Stream, on_chip: frozenset[str]) -> bool:
        """Whether it is the second of those, and the first is loaded too."""
        pair = self.read_together
        return bool(pair) and stream is pair[1] and not pair[0].is_among(on_chip)

    @property
    def has_sums(self) -> bool:
        return any(loop.reduces for loop in self.fit.axes.values())

    @property
    def whole_loops(self) -> TileSizes:
        return {loop: loop.extent for loop in self.fit.axes.values()}

    @cached_property
    def packs_activations(self) -> bool:
        """Whether the host has to rearrange an operand before the accelerator can start."""
        packed = (stream for stream in self.streams if stream.is_packed)
        return any(source.buffer.data is None for stream in packed for source in stream.sources)

    @cached_property
    def untiled_cycles(self) -> float:
        """Its arithmetic in the largest calls that the intrinsic takes, whatever memory allows."""
        most = {axis.name: axis.extent for axis in self.intrinsic.axes}
        sizes = {loop: min(loop.extent, most[axis]) for axis, loop in self.fit.axes.items()}
        calls = self.outer_calls * math.prod(loop.extent / size for loop, size in sizes.items())
        return float(calls * (self.call_cycles(sizes) + self.latency_cycles))

    def axis_extents(self, sizes: TileSizes) -> dict[str, Count]:
        loops = self.fit.axes
        return {a.name: sizes[loops[a.name]] if a.name in loops else 1 for a in self.intrinsic.axes}

    def candidates_cycles(self, sizes: TileSizes, count: int) -> Count:
        """`call_cycles` for so many candidates. Intrinsics are promised an array for each loop."""
        return self.call_cycles({loop: np.full(count, size) for loop, size in sizes.items()})

    def call_cycles(self, sizes: TileSizes) -> Count:
        """The steps of one call, or infinity where the intrinsic cannot take the tile."""
        how, extents = self._instructions, self.axis_extents(sizes)
        cycles = how.cycles(extents, self.fit.operands) if how.cycles else self.blocks_in(extents)
        allowed = how.fits(extents) if how.fits else True
        for axis in self.intrinsic.axes:
            extent, is_flexible = extents[axis.name], axis.name in self.intrinsic.flexible
            allowed = allowed & (extent <= axis.extent if is_flexible else extent == axis.extent)
        if not how.splits_sums:
            allowed = allowed & self._holds_whole_sums(sizes)
        return np.where(allowed, cycles, np.inf)

    def _holds_whole_sums(self, sizes: TileSizes) -> Count:
        holds: Count = not any(loop.reduces and loop.extent > 1 for loop in self.fit.outer)
        for loop in self.fit.axes.values():
            if loop.reduces:
                holds = holds & (sizes[loop] >= loop.extent)
        return holds

    def block_size(self, axis: str) -> int:
        """The iterations of an axis that run at once."""
        if axis in self.intrinsic.flexible:
            return self.intrinsic.flexible[axis].block
        return next(declared.extent for declared in self.intrinsic.axes if declared.name == axis)

    def blocks_in(self, extents: Mapping[str, Count]) -> Count:
        return math.prod(ceil_div(size, self.block_size(axis)) for axis, size in extents.items())
