"""What the compiler knows of an accelerator: its `Config`, and the intrinsics that reach it."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple, TypeAlias

from tilewright.accel.config import Config
from tilewright.accel.memories import Memory
from tilewright.compiler.loops.expr import GLOBAL, Load
from tilewright.compiler.loops.index import Var
from tilewright.compiler.loops.intrinsic import Intrinsic
from tilewright.compiler.loops.ranges import Ranges
from tilewright.compiler.loops.stmt import Block


class Derived(NamedTuple):
    intrinsic: Intrinsic
    suits: Callable[[Block, Ranges], bool]
    """Whether it is also right for a block that differs only in its constants."""


@dataclass(frozen=True, eq=False)
class Family:
    """The intrinsics of a unit that can be programmed, each made for the block that it computes."""

    name: str
    derive: Callable[[Block, Sequence[Var], Ranges], Derived]
    """From a block on integers, its loops and the ranges of its values. It raises `Mismatch` to say
    why there is none."""


LeftOut: TypeAlias = Mapping[str, tuple[Intrinsic | Family, ...]]
"""The intrinsics of the units that a design lacks, by the key that would bring each unit back."""


@dataclass(frozen=True, eq=False)
class Accelerator:
    config: Config
    intrinsics: tuple[Intrinsic, ...]
    """Where two cost the same, the earlier is used."""
    left_out: LeftOut = field(default_factory=dict)
    families: tuple[Family, ...] = ()
    """For the blocks that none of its intrinsics computes well."""

    def with_units_back(self, keys: Collection[str]) -> Accelerator:
        returned = [i for key, lost in self.left_out.items() if key in keys for i in lost]
        intrinsics = (*self.intrinsics, *(i for i in returned if isinstance(i, Intrinsic)))
        families = (*self.families, *(i for i in returned if isinstance(i, Family)))
        return Accelerator(self.config, intrinsics, families=families)

    @cached_property
    def compute_intrinsics(self) -> tuple[Intrinsic, ...]:
        return tuple(i for i in self.intrinsics if not _route(i))

    @cached_property
    def moves_on_chip(self) -> bool:
        """Whether it can rearrange bytes in the scratchpad, and bring them there and back."""
        routes = itertools.permutations((GLOBAL, Memory.ACTIVATION))
        has_dma = all(self.copy_intrinsic(source, target, "int8") for source, target in routes)
        return has_dma and any(isinstance(each.body, Load) for each in self.compute_intrinsics)

    def copy_intrinsic(self, source_scope: str, target_scope: str, dtype: str) -> Intrinsic | None:
        return self._copies.get((source_scope, target_scope, dtype))

    @cached_property
    def _copies(self) -> dict[tuple[str, ...], Intrinsic]:
        found: dict[tuple[str, ...], Intrinsic] = {}
        for intrinsic in self.intrinsics:
            if route := _route(intrinsic):
                found.setdefault((*route, intrinsic.body.dtype), intrinsic)
        return found


def _route(intrinsic: Intrinsic) -> tuple[str, ...]:
    """The scopes that it copies from and to, if all it does is copy from one to another."""
    if not isinstance(intrinsic.body, Load):
        return ()
    source, target = (intrinsic.operand(end).scope for end in intrinsic.tensors)
    return () if source == target else (source, target)
