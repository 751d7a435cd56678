"""What a plan is made of: stages, and groups of them that run together."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from tilewright.compiler.accelerator.templates import Template
from tilewright.compiler.accelerator.tiling.bands import ChainLink
from tilewright.compiler.accelerator.tiling.search import TilingSearch
from tilewright.compiler.accelerator.tiling.tilings import Tiling
from tilewright.compiler.graph.ir import Value
from tilewright.compiler.loops.expr import Buffer
from tilewright.compiler.loops.kernel import Kernel

BANKS_TO_PACK = 2
"""Packing comes just before its stage, and has the same banks: one to load, and one to store."""


class BoundKernel(NamedTuple):
    kernel: Kernel
    arguments: tuple[Value, ...]
    """The stored value of each of its inputs, then that of its output."""
    offsets: tuple[int, ...]
    """The byte of each value at which the kernel's buffer starts."""


@dataclass(frozen=True, eq=False)
class Stage:
    """One block that the accelerator can run."""

    name: str
    ops: tuple[str, ...]
    macs: int
    kernel: Kernel = field(repr=False)
    """The block alone, and not yet scheduled."""
    arguments: tuple[Value, ...] = field(repr=False)
    """The stored value of each of the kernel's inputs, then that of its output."""
    template: Template = field(repr=False)
    offsets: tuple[int, ...] = field(repr=False)
    """For each argument, the byte of its value at which the kernel's buffer starts."""
    is_slice: bool = False
    """Whether it is one of many that take turns, and that share one row of the report."""

    @classmethod
    def of_whole_values(
        cls,
        name: str,
        ops: tuple[str, ...],
        macs: int,
        kernel: Kernel,
        arguments: tuple[Value, ...],
        template: Template,
    ) -> Stage:
        return cls(name, ops, macs, kernel, arguments, template, (0,) * len(arguments))

    @property
    def buffers(self) -> tuple[Buffer, ...]:
        return (*self.kernel.inputs, *self.kernel.outputs)

    def is_in_part(self, position: int) -> bool:
        """Whether an argument is anything but all of its value, in the order that it is stored."""
        buffer, value = self.buffers[position], self.arguments[position]
        return buffer.strides is not None or buffer.size_bytes != value.size_bytes

    @property
    def uses(self) -> tuple[Value, ...]:
        """The values that it reads. One that it writes only in part counts too, since the rest of
        it has to be in the same place."""
        return self.arguments if self.is_in_part(-1) else self.inputs

    @property
    def inputs(self) -> tuple[Value, ...]:
        return self.arguments[:-1]

    @property
    def output(self) -> Value:
        return self.arguments[-1]

    @property
    def packs_activations(self) -> bool:
        return self.template.options[0].packs_activations

    @property
    def packed_inputs(self) -> list[Value]:
        """Those that an option would rearrange as the program runs, which reads them from DRAM."""
        packed = (s for option in self.template.options for s in option.streams if s.is_packed)
        names = {load.buffer.name for s in packed for load in s.sources if load.buffer.data is None}
        pairs = zip(self.kernel.inputs, self.inputs, strict=True)
        return [value for buffer, value in pairs if buffer.name in names]

    @property
    def read_together(self) -> tuple[Value, ...]:
        """Two inputs that should keep to different banks, if it has such."""
        names = (buffer.name for buffer in self.kernel.inputs)
        values = dict(zip(names, self.inputs, strict=True))
        return tuple(values[s.buffer.name] for s in self.template.options[0].read_together)

    def names_of(self, values: Collection[Value]) -> frozenset[str]:
        """What its kernel calls those of the values that it touches."""
        pairs = zip(self.buffers, self.arguments, strict=True)
        return frozenset(buffer.name for buffer, value in pairs if value in values)


Chain = tuple[Stage, ...]
"""Stages of which each but the last is read only by the next. One stage alone is a chain too."""


@dataclass(frozen=True, eq=False)
class Group:
    """A chain with all that the planner decided for it. It becomes one layer of the program."""

    stages: Chain
    tiling: Tiling
    """Any other from `tilings_for`, given the same room, may take its place."""
    resident: Mapping[Value, int]
    """The activation address of each of its values that stays on chip between groups."""
    banks: range
    """The activation banks that are free for its tiles."""

    @property
    def name(self) -> str:
        return " + ".join(dict.fromkeys(stage.name for stage in self.stages))

    def __str__(self) -> str:
        lines = [f"accel {self.name!r}: {self.tiling}"]
        lines += (f"  {value.name!r} is resident at {at}" for value, at in self.resident.items())
        banks = f"banks {self.banks[0]} to {self.banks[-1]}" if self.banks else "no banks"
        lines.append(f"  tiles may use {banks}; about {self.tiling.estimate.cycles:.0f} cycles")
        return "\n".join(lines)


def outside_values(chain: Chain) -> list[Value]:
    """What a chain reads from other groups, then what it leaves for them."""
    carried = [stage.output for stage in chain[:-1]]
    touched = dict.fromkeys(value for stage in chain for value in stage.arguments)
    return [value for value in touched if value not in carried]


def links_of(chain: Chain) -> tuple[ChainLink, ...]:
    """The same for any chain of the same templates, joined in the same way."""
    carried = [(), *([stage.output] for stage in chain[:-1])]
    return tuple(
        ChainLink(stage.template.options, stage.names_of(values))
        for stage, values in zip(chain, carried, strict=True)
    )


def tilings_for(
    chain: Chain,
    search: TilingSearch,
    resident: Collection[Value],
    banks: int,
    prefetch_cycles: float = math.inf,
    count: int = 1,
) -> Sequence[Tiling]:
    """The cheapest ways to run a chain in so many banks, best first; none if it does not fit."""
    if banks < BANKS_TO_PACK and chain[0].packs_activations:
        return []
    names = [stage.names_of(resident) for stage in chain]
    if len(chain) > 1:
        return search.bands(links_of(chain), names, banks, count)
    return search.tiles(chain[0].template.options, names[0], banks, prefetch_cycles, count)


def least_cycles(
    chain: Chain, search: TilingSearch, resident: Collection[Value], banks: int
) -> float:
    tilings = tilings_for(chain, search, resident, banks)
    return tilings[0].estimate.cycles if tilings else math.inf
