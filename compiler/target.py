"""What the compiler is told about the machine: a configuration and its intrinsics."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property

from tilewright.accel.config import Config
from tilewright.compiler.accelerator.codegen.calls import is_for_accelerator
from tilewright.compiler.accelerator.intrinsics import Accelerator, Family, LeftOut
from tilewright.compiler.graph.ir import Graph
from tilewright.compiler.loops.intrinsic import Intrinsic
from tilewright.compiler.partition.partitioner import Partitioner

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
    left_out: LeftOut = field(default_factory=dict, repr=False)
    families: tuple[Family, ...] = field(default=(), repr=False)

    @cached_property
    def accelerator(self) -> Accelerator:
        intrinsics = tuple(filter(is_for_accelerator, self.intrinsics))
        return Accelerator(self.config, intrinsics, self.left_out, self.families)

    @cached_property
    def partitioner(self) -> Partitioner:
        """Passes and lowering share it, so that each node is matched once."""
        return Partitioner(self.accelerator)

    @property
    def compute_intrinsics(self) -> tuple[Intrinsic, ...]:
        return self.accelerator.compute_intrinsics

    @cached_property
    def host_intrinsics(self) -> tuple[Intrinsic, ...]:
        return tuple(i for i in self.intrinsics if not is_for_accelerator(i))
