"""Compiling kernels for this machine, and calling them with NumPy arrays."""

import ctypes
import threading
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilewright.accel.errors import TilewrightError
from tilewright.compiler.host.codegen.kernels import ALIGNMENT_BYTES, KernelCode, emit_kernel
from tilewright.compiler.host.codegen.modules import kernel_module
from tilewright.compiler.host.cost import operation_count
from tilewright.compiler.host.cpu import Cpu
from tilewright.compiler.host.loader import Library
from tilewright.compiler.host.thread_pool import thread_pool
from tilewright.compiler.loops.kernel import Kernel

# Below this, optimising takes longer than hundreds of calls of the plain code.
_OPERATIONS_WORTH_OPTIMIZING = 100_000


def _aligned_empty(size_bytes: int) -> NDArray[np.uint8]:
    """Bytes that start on a cache line, so that no vector straddles two."""
    memory = np.empty(size_bytes + ALIGNMENT_BYTES, np.uint8)
    start = -memory.ctypes.data % ALIGNMENT_BYTES
    return memory[start : start + size_bytes]


class _Workspace(threading.local):
    """Scratch memory that all the kernels called from one thread share, so it stays cached."""

    size_bytes = 0
    address = 0

    def reserve(self, size_bytes: int) -> int:
        if size_bytes > self.size_bytes:
            self.memory = _aligned_empty(size_bytes)
            self.size_bytes, self.address = size_bytes, self.memory.ctypes.data
        return self.address


_workspace = _Workspace()


class HostFunction:
    """A compiled kernel. Call it with an array for each input and then for each output; they are
    C-contiguous, and no output overlaps another array."""

    def __init__(
        self, kernel: Kernel, code: KernelCode, library: Library, symbol: str, threads: int
    ) -> None:
        self.kernel = kernel
        self._code, self._library, self._threads = replace(code, constants=()), library, threads
        self._constants = [aligned_copy(array) for array in code.constants]
        self._constant_addresses = [array.ctypes.data for array in self._constants]
        pointers = len(kernel.inputs) + len(kernel.outputs) + len(code.constants) + 2
        signature = ctypes.CFUNCTYPE(ctypes.c_int32, *[ctypes.c_void_p] * pointers)
        self._function = signature(library.address(symbol))

    def __call__(self, *arrays: NDArray[Any]) -> None:
        self.bind(*arrays)()

    def bind(self, *arrays: NDArray[Any]) -> Callable[[], None]:
        """Check the arrays once, for a call that is made many times."""
        kernel = self.kernel
        buffers = (*kernel.inputs, *kernel.outputs)
        if len(arrays) != len(buffers):
            names = ", ".join(buffer.name for buffer in buffers)
            raise TilewrightError(f"{kernel.name} takes arrays for {names}; it got {len(arrays)}")
        for position, (buffer, array) in enumerate(zip(buffers, arrays, strict=True)):
            if array.dtype != buffer.dtype or array.nbytes != buffer.size_bytes:
                raise TilewrightError(
                    f"{kernel.name}: '{buffer.name}' must be {buffer.dtype}{list(buffer.shape)}, "
                    f"not {array.dtype}{list(array.shape)}"
                )
            if not array.flags.c_contiguous:
                raise TilewrightError(f"{kernel.name}: '{buffer.name}' must be C-contiguous")
            if position >= len(kernel.inputs) and not array.flags.writeable:
                raise TilewrightError(f"{kernel.name}: the output '{buffer.name}' is read-only")
        addresses = [*(array.ctypes.data for array in arrays), *self._constant_addresses]
        return partial(self._run, addresses, arrays)

    def _run(self, addresses: list[int], _kept_alive: object) -> None:
        workspace = _workspace.reserve(self._code.workspace_bytes)
        if self._code.is_parallel:
            with thread_pool(self._threads).awake() as pool:
                fault = self._function(*addresses, workspace, pool)
        else:
            fault = self._function(*addresses, workspace, None)
        if fault:
            raise TilewrightError(self._code.faults[fault - 1])


def jit(
    kernels: Sequence[Kernel], *, threads: int = 1, cpu: Cpu | None = None
) -> list[HostFunction]:
    """Compile kernels, as they are scheduled, into one module. `cpu` is this machine's, or one
    with fewer features."""
    if threads < 1:
        raise TilewrightError(f"threads must be at least 1, not {threads}")
    if not kernels:
        return []
    cpu = cpu or Cpu.native()
    codes = [emit_kernel(kernel, cpu.vector_lanes, threads) for kernel in kernels]
    module = kernel_module(codes)
    operations = (k.algorithm.operations if k.algorithm else operation_count(k) for k in kernels)
    library = Library(module, cpu, optimize=sum(operations) >= _OPERATIONS_WORTH_OPTIMIZING)
    return [
        HostFunction(kernel, code, library, symbol, threads)
        for kernel, code, symbol in zip(kernels, codes, module.symbols, strict=True)
    ]


def aligned_copy(array: NDArray[Any]) -> NDArray[np.uint8]:
    copy = _aligned_empty(array.nbytes)
    copy[:] = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
    return copy
