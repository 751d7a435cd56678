"""Pointing a scheduled kernel at other buffers of the same types."""

from collections.abc import Sequence

from tilewright.compiler.loops.expr import Buffer
from tilewright.compiler.loops.stmt import Kernel
from tilewright.compiler.schedule.steps.intrinsics import rematch
from tilewright.compiler.schedule.tree import replace_buffer


def with_inputs(kernel: Kernel, inputs: Sequence[Buffer]) -> Kernel:
    if kernel.inputs == tuple(inputs):
        return kernel
    for old, new in zip(kernel.inputs, inputs, strict=True):
        kernel = replace_buffer(kernel, old, new)
    return rematch(kernel)
