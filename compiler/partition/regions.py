"""What partitioning gives: plain data, in the order that it runs."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Literal

from tilewright.compiler.accelerator.plan.groups import Stage
from tilewright.compiler.graph.ir import Port, Value
from tilewright.compiler.loops.kernel import Kernel


@dataclass(frozen=True, eq=False)
class Region:
    """Consecutive blocks of one node that run on one device."""

    name: str
    ops: tuple[str, ...]
    device: Literal["accel", "host"]
    macs: int
    kernel: Kernel = field(repr=False)
    arguments: tuple[Value, ...] = field(repr=False)
    """The value of each of the kernel's inputs, then of each of its outputs."""
    stages: tuple[Stage, ...] = ()
    """Its blocks, for the planner. The host needs none, nor does a kernel with its own schedule."""
    reason: str = ""
    """Why it is on the host."""
    origins: tuple[tuple[str, int], ...] = ()
    """The model's operators that the host runs in it, each with a weight for its share of time."""

    def reading(self, stored_as: dict[Value, Value]) -> Region:
        """With the value that holds the bytes in place of each view."""

        def stored(values: tuple[Value, ...]) -> tuple[Value, ...]:
            return tuple(stored_as.get(value, value) for value in values)

        if stored_as.keys().isdisjoint(self.arguments):
            return self
        stages = tuple(replace(stage, arguments=stored(stage.arguments)) for stage in self.stages)
        return replace(self, arguments=stored(self.arguments), stages=stages)

    def __str__(self) -> str:
        heading = f"{self.device} {self.name!r} ({' + '.join(self.ops)})"
        if not self.stages:
            return f"{heading}: {self.reason or 'as its own schedule says'}"
        lines = [f"{heading}:"]
        for stage in self.stages:
            (result,) = stage.kernel.outputs
            for option in stage.template.options:
                axes = (axis.name for axis in option.intrinsic.axes if axis.name in option.fit.axes)
                loops = ", ".join(f"{axis}={option.fit.axes[axis]}" for axis in axes)
                lines.append(
                    f"  {result.name}{list(result.shape)} fits {option.intrinsic.name}({loops})"
                )
        return "\n".join(lines)


@dataclass(frozen=True, eq=False)
class Partition:
    regions: tuple[Region, ...]
    inputs: tuple[Port, ...]
    outputs: tuple[tuple[Port, Value], ...]
    """Each with the value that holds its bytes."""

    def __str__(self) -> str:
        return "\n".join(map(str, self.regions))
