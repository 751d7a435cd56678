"""From one kernel to a function on NumPy arrays, for the host or the accelerator."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilewright.accel.config import Config
from tilewright.accel.errors import TilewrightError
from tilewright.compiler.accelerator.codegen.calls import accelerator_calls, is_for_accelerator
from tilewright.compiler.checks import check_count, checked
from tilewright.compiler.graph.ir import Graph
from tilewright.compiler.host.execution import aligned_copy, jit
from tilewright.compiler.host.schedules import schedule_for_host
from tilewright.compiler.host.schedules.declared import tensorize_on_host
from tilewright.compiler.listings import assembly_text
from tilewright.compiler.loops.expr import Buffer
from tilewright.compiler.loops.intrinsic import Intrinsic
from tilewright.compiler.loops.kernel import Kernel
from tilewright.compiler.loops.stmt import For, statements
from tilewright.compiler.loops.verify import verify
from tilewright.compiler.lower_kernel import lower_kernel, tensorize_for_accelerator
from tilewright.compiler.opencl import OpenClFunction, schedule_for_opencl
from tilewright.compiler.schedule import Schedule
from tilewright.compiler.schedule.schedule import BlockRef
from tilewright.compiler.schedule.tree import is_scheduled
from tilewright.compiler.target import Target
from tilewright.compiler.tensorize.registry import Declaration, users_intrinsics
from tilewright.files import PathLike
from tilewright.modules.compilation import load_config, make_target
from tilewright.modules.module import Module
from tilewright.modules.source import Source, check_device
from tilewright.report import Report
from tilewright.tensorize_intrins.cpu import cpu_intrinsics

Array = NDArray[Any]


class Function:
    """A compiled kernel. Called with its inputs it returns its output, or a tuple of several; give
    it arrays for the outputs too and it fills those."""

    def __init__(self, given: Kernel, scheduled: Kernel, run: Callable[..., None] | Module) -> None:
        self.kernel = scheduled
        self._given, self._run = given, run
        self._report: Report | None = None

    def __call__(self, *arrays: Array) -> Any:
        kernel, count = self._given, len(self._given.inputs)
        buffers = (*kernel.inputs, *kernel.outputs)
        if len(arrays) not in (count, len(buffers)):
            raise TilewrightError(
                f"{kernel.name} takes arrays for {', '.join(b.name for b in kernel.inputs)}, and "
                f"may take them for its outputs; it got {len(arrays)}"
            )
        given = [_checked(a, b, kernel.name) for a, b in zip(arrays, buffers, strict=False)]
        inputs, outputs = given[:count], given[count:] or list(map(_empty, kernel.outputs))
        for position, (output, buffer) in enumerate(zip(outputs, kernel.outputs, strict=True)):
            others = (*inputs, *outputs[:position])
            if not output.flags.writeable or any(np.may_share_memory(output, a) for a in others):
                raise TilewrightError(
                    f"{kernel.name}: the output '{buffer.name}' is read-only or shares memory"
                )
        if isinstance(self._run, Module):
            result = self._run.run({str(position): a for position, a in enumerate(inputs)})
            self._report = result.report
            for output, array in zip(outputs, result.outputs.values(), strict=True):
                output[...] = array.reshape(output.shape)
        else:
            self._run(inputs, outputs)
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    @property
    def report(self) -> Report:
        """The cycle report of the latest call; before any, the simulator's."""
        return self._report or self._module().report()

    @property
    def assembly(self) -> str:
        return assembly_text(self._module().program)

    def _module(self) -> Module:
        if not isinstance(self._run, Module):
            raise TilewrightError(f"{self.kernel.name} is built for the host, not the accelerator")
        return self._run


@checked
def build(
    source: Schedule | Kernel,
    *,
    device: str = "host",
    config: Config | PathLike | None = None,
    threads: int = 1,
    intrinsics: Iterable[Declaration | str] | Declaration | None = None,
) -> Function:
    """Compile for "host", "opencl", "sim" or "rtl". A schedule runs as it is written. A plain
    kernel is scheduled automatically, with `intrinsics` (by default, all that are registered) tried
    ahead of the built-in ones."""
    check_count("threads", threads, least=1)
    verify(source.original if isinstance(source, Schedule) else source)
    kernel = source.kernel if isinstance(source, Schedule) else source
    is_automatic = source is kernel and not is_scheduled(kernel)
    hardware = load_config(config)
    target = make_target(hardware, check_device(device), users_intrinsics(intrinsics, hardware))
    if device == "host":
        if is_automatic:
            kernel = schedule_for_host(
                kernel, (*target.host_intrinsics, *cpu_intrinsics()), threads
            )
        return Function(kernel, kernel, _on_host(kernel, threads))
    if device == "opencl":
        kernel = schedule_for_opencl(kernel) if is_automatic else kernel
        return Function(kernel, kernel, _on_arrays(OpenClFunction(kernel), alignment=1))
    if not is_automatic and not accelerator_calls(kernel.body):
        raise TilewrightError(
            f"no loop of '{kernel.name}' is tensorized with an accelerator intrinsic. Use "
            "tensorize or auto_tensorize, or build the kernel in place of its schedule."
        )
    return Function(kernel, *_on_accelerator(kernel, target, device, threads))


@checked
def auto_tensorize(
    schedule: Schedule,
    block: BlockRef,
    intrinsic: Intrinsic,
    config: Config | PathLike | None = None,
) -> None:
    """Take the steps that fit a block to an intrinsic: staging, padding, splits, order, packing and
    caches. For an accelerator intrinsic, tiles are sized to the scratchpads of `config`."""
    name = schedule.block(block).name
    if is_for_accelerator(intrinsic):
        target = make_target(load_config(config), "sim", [intrinsic])
        done = tensorize_for_accelerator(schedule, name, intrinsic, target)
    else:
        done = tensorize_on_host(schedule, name, intrinsic)
    schedule.kernel, schedule.trace = done.kernel, done.trace


def _on_accelerator(
    kernel: Kernel, target: Target, device: str, threads: int
) -> tuple[Kernel, Module]:
    scheduled, program = lower_kernel(kernel, target)
    inputs, outputs = (tuple(b.port for b in side) for side in (program.inputs, program.outputs))
    source = Source(Graph(kernel.name, inputs, outputs, ()), target.config, device)

    def again(_: Source) -> Module:
        return _on_accelerator(kernel, target, device, threads)[1]

    return scheduled, Module(source, program, target, threads, again)


def _on_host(kernel: Kernel, threads: int) -> Callable[[Sequence[Array], Sequence[Array]], None]:
    (function,) = jit([kernel], threads=threads)
    calls = [s.call for s, _ in statements(kernel.body) if isinstance(s, For) and s.call]
    alignment = max(
        (operand.alignment_bytes for call in calls for operand in call.intrinsic.operands.values()),
        default=1,
    )
    return _on_arrays(function, alignment)


def _on_arrays(
    function: Callable[..., None], alignment: int
) -> Callable[[Sequence[Array], Sequence[Array]], None]:
    def usable(array: Array) -> Array:
        """An intrinsic would pass over a misaligned array, so such a one is copied."""
        if array.flags.c_contiguous and array.flags.aligned and not array.ctypes.data % alignment:
            return array
        return aligned_copy(array).view(array.dtype).reshape(array.shape)

    def run(inputs: Sequence[Array], outputs: Sequence[Array]) -> None:
        results = list(map(usable, outputs))
        function(*map(usable, inputs), *results)
        for output, result in zip(outputs, results, strict=True):
            if result is not output:
                output[...] = result

    return run


def _checked(array: Array, buffer: Buffer, kernel_name: str) -> Array:
    is_array = isinstance(array, np.ndarray)
    if not is_array or (array.shape, str(array.dtype)) != (buffer.shape, buffer.dtype):
        got = f"{array.dtype}{list(array.shape)}" if is_array else f"a {type(array).__name__}"
        raise TilewrightError(
            f"{kernel_name}: '{buffer.name}' must be an array of {buffer.dtype}"
            f"{list(buffer.shape)}, not {got}"
        )
    return array


def _empty(buffer: Buffer) -> Array:
    return np.empty(buffer.shape, buffer.dtype)
