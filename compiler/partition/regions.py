"""What partitioning gives: plain data, in the order that it runs."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Literal

from tilewright.compiler.accelerator.plan.groups import Stage
from tilewright.compiler.graph.ir import Port, Value
from tilewright.compiler.loops.kernel import Kernel
from tilewright.compiler.partition.boxes import Box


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
    copies: tuple[Box, ...] = field(default=(), repr=False)
    """In place of stages, if it only moves data, until it is known which copies are needed."""
    reason: str = ""
    """Why it is on the host."""
    key_to_raise: str = ""
    """The key that the reason names, if a design with more of it would take the work."""
    origins: tuple[tuple[str, int], ...] = ()
    """The model's operators that the host runs in it, each with a weight for its share of time."""
    updates_axis: int | None = None
    """If it updates a cache in place, the axis of its slots. Lowering makes its copies."""

    def reading(self, stored_as: dict[Value, Value]) -> Region:
        """With the value that holds the bytes in place of each view."""

        def stored(values: tuple[Value, ...]) -> tuple[Value, ...]:
            return tuple(stored_as.get(value, value) for value in values)

        if stored_as.keys().isdisjoint(self.arguments):
            return self
        stages = tuple(replace(stage, arguments=stored(stage.arguments)) for stage in self.stages)
        copies = tuple(copy.reading(stored_as) for copy in self.copies)
        return replace(self, arguments=stored(self.arguments), stages=stages, copies=copies)

    def __str__(self) -> str:
        heading = f"{self.device} {self.name!r} ({' + '.join(self.ops)})"
        if self.updates_axis is not None:
            return f"{heading}: in place"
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
            for position, buffer in enumerate(stage.buffers):
                if stage.is_in_part(position):
                    lines.append(
                        f"    {buffer.name} lies in {stage.arguments[position].name!r} from byte "
                        f"{stage.offsets[position]}, with strides {list(buffer.stored_strides)}"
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
