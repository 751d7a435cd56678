"""What the compiler is told about the machine: a configuration and its intrinsics."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property

from tilewright.accel.config import Config
from tilewright.compiler.accelerator.codegen.calls import Instructions
from tilewright.compiler.graph.ir import Graph
from tilewright.compiler.loops.expr import Buffer, Load
from tilewright.compiler.tensorize.intrinsic import Intrinsic

Progress = Callable[[str, int, int], None]
"""Told what is being done, how many steps of it are finished, and how many there are."""

Pass = Callable[..., Graph]
"""From a graph to a graph. One that has a parameter called `target` is given the `Target` too."""


@dataclass(frozen=True, eq=False)
class Target:
    """With no accelerator intrinsics, everything runs on the host."""

    config: Config
    intrinsics: tuple[Intrinsic, ...]
    passes: tuple[Pass, ...] = ()
    """What a pipeline's `legalize` stands for."""
    threads: int = 1
    records: Mapping[str, str] = field(default_factory=dict, repr=False)
    """The winners of tuning, for whatever hardware, that `apply_tuning` draws on."""

    @cached_property
    def compute_intrinsics(self) -> tuple[Intrinsic, ...]:
        return tuple(i for i in self._on_accelerator if not isinstance(i.body, Load))

    @cached_property
    def host_intrinsics(self) -> tuple[Intrinsic, ...]:
        return tuple(i for i in self.intrinsics if i not in self._on_accelerator)

    def copy_intrinsic(self, source_scope: str, target_scope: str, dtype: str) -> Intrinsic | None:
        for intrinsic in self._on_accelerator:
            if isinstance(intrinsic.body, Load) and intrinsic.body.dtype == dtype:
                ends: tuple[Buffer, ...] = intrinsic.tensors
                if [intrinsic.operand(end).scope for end in ends] == [source_scope, target_scope]:
                    return intrinsic
        return None

    @cached_property
    def _on_accelerator(self) -> tuple[Intrinsic, ...]:
        return tuple(i for i in self.intrinsics if isinstance(i.implementation, Instructions))
