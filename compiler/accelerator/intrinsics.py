"""What the compiler knows of an accelerator: its `Config`, and the intrinsics that reach it."""

import itertools
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

from tilewright.accel.config import Config
from tilewright.accel.memories import Memory
from tilewright.compiler.loops.expr import GLOBAL, Load
from tilewright.compiler.loops.intrinsic import Intrinsic


@dataclass(frozen=True, eq=False)
class Accelerator:
    config: Config
    intrinsics: tuple[Intrinsic, ...]
    """Where two cost the same, the earlier is used."""
    left_out: Mapping[str, tuple[Intrinsic, ...]] = field(default_factory=dict)
    """The intrinsics of the units that it lacks, by the key that would bring each unit back."""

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
