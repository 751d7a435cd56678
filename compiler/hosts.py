"""The two back ends that turn a program's host layers into code to call."""

from collections.abc import Callable, Sequence
from functools import partial

from tilewright.compiler.host.execution import jit
from tilewright.compiler.host.schedules import schedule_for_host
from tilewright.compiler.loops.intrinsic import Intrinsic
from tilewright.compiler.loops.kernel import Kernel
from tilewright.compiler.records.apply import Records, recorded_kernel

Bind = Callable[..., Callable[[], None]]
"""Takes the arrays of a kernel's inputs and outputs, and gives a call of it on them."""

Host = Callable[[Sequence[Kernel]], list[Bind]]
"""Schedules and compiles kernels."""


def cpu(intrinsics: Sequence[Intrinsic], threads: int, tuned: Records | None = None) -> Host:
    def build(kernels: Sequence[Kernel]) -> list[Bind]:
        scheduled = [
            recorded_kernel(kernel, tuned, intrinsics, threads)
            or schedule_for_host(kernel, intrinsics, threads)
            for kernel in kernels
        ]
        return [function.bind for function in jit(scheduled, threads=threads)]

    return build


def opencl(kernels: Sequence[Kernel]) -> list[Bind]:
    from tilewright.compiler.opencl import OpenClFunction, schedule_for_opencl

    def build(kernel: Kernel) -> Bind:
        if kernel.algorithm:  # Its steps follow each other, and the tensors are on the host anyway.
            return jit([kernel])[0].bind
        return partial(partial, OpenClFunction(schedule_for_opencl(kernel)))

    return list(map(build, kernels))
