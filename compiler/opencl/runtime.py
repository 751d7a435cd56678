"""Building and running OpenCL programs, on the device that PYOPENCL_CTX names or the first."""

import math
import warnings
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilewright.accel.errors import TilewrightError, install_command
from tilewright.compiler.loops.kernel import Kernel
from tilewright.compiler.opencl.launches import Launch
from tilewright.compiler.opencl.source import generate

# No device reports this limit, and on a CPU device, passing it overflows a stack.
_PRIVATE_BYTES_PER_BLOCK = 1 << 20


@cache
def _open() -> tuple[Any, Any]:
    """pyopencl, and a queue on its device."""
    try:
        import pyopencl
    except ImportError:
        raise TilewrightError(
            f"the device 'opencl' needs PyOpenCL. Run: {install_command('opencl')}"
        ) from None
    try:
        return pyopencl, pyopencl.CommandQueue(pyopencl.create_some_context(interactive=False))
    except (pyopencl.Error, RuntimeError) as error:
        raise TilewrightError(
            f"no OpenCL device was found ({error}). Install a GPU's driver, or run on the CPU with "
            "PoCL: apt install pocl-opencl-icd"
        ) from None


def device_name() -> str:
    return str(_open()[1].device.name).strip()


class OpenClFunction:
    """A kernel, as it is scheduled. Call it with contiguous arrays for the inputs and then the
    outputs. Each call copies those that are not constants to the device and back."""

    def __init__(self, kernel: Kernel) -> None:
        cl, queue = _open()
        self.kernel, self.source = kernel, generate(kernel)
        for launch in self.source.launches:
            _check_limits(kernel.name, launch, queue.device)
        exact = queue.device.single_fp_config & cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT
        options = ["-w", *["-cl-fp32-correctly-rounded-divide-sqrt"] * bool(exact)]
        try:
            with warnings.catch_warnings(action="ignore", category=cl.CompilerWarning):
                program = cl.Program(queue.context, self.source.text).build(options)
            self._launches = [
                (cl.Kernel(program, f"launch{number}"), launch)
                for number, launch in enumerate(self.source.launches)
            ]
            sizes = [*(window.size_bytes for window in self.source.buffers), 4]
            self._memory = [cl.Buffer(queue.context, cl.mem_flags.READ_WRITE, n) for n in sizes]
        except cl.Error as error:
            raise TilewrightError(f"{device_name()} cannot take '{kernel.name}': {error}") from None
        self._of = {w.buffer: m for w, m in zip(self.source.buffers, self._memory, strict=False)}
        for buffer, memory in self._of.items():
            if buffer.data is not None:
                cl.enqueue_copy(queue, memory, np.ascontiguousarray(buffer.data))

    def __call__(self, *arrays: NDArray[Any]) -> None:
        cl, queue = _open()
        kernel, fault = self.kernel, np.zeros(1, np.int32)
        try:
            for buffer, array in zip(kernel.inputs, arrays, strict=False):
                if buffer.data is None:
                    cl.enqueue_copy(queue, self._of[buffer], array)
            cl.enqueue_copy(queue, self._memory[-1], fault)
            for function, launch in self._launches:
                items = [b * t for b, t in zip(launch.blocks, launch.threads, strict=True)]
                function(queue, items, launch.threads, *self._memory)
            cl.enqueue_copy(queue, fault, self._memory[-1])
            if fault[0]:
                table = self.source.gathered[fault[0] - 1]
                raise TilewrightError(
                    f"{kernel.name}: an index into '{table.name}' {list(table.shape)} is out of "
                    "range"
                )
            for buffer, array in zip(kernel.outputs, arrays[len(kernel.inputs) :], strict=True):
                cl.enqueue_copy(queue, array, self._of[buffer])
        except cl.Error as error:
            raise TilewrightError(f"{device_name()} failed on '{kernel.name}': {error}") from None


def _check_limits(name: str, launch: Launch, device: Any) -> None:
    threads = math.prod(launch.threads)
    private_bytes = threads * sum(window.size_bytes for window in launch.private.values())
    for what, needed, most in (
        ("threads", threads, device.max_work_group_size),
        ("bytes of shared memory", sum(w.size_bytes for w in launch.shared), device.local_mem_size),
        ("bytes of local memory", private_bytes, _PRIVATE_BYTES_PER_BLOCK),
    ):
        if needed > most:
            raise TilewrightError(
                f"a block of '{name}' needs {needed} {what} and the limit is {most}. Use smaller "
                "tiles."
            )
