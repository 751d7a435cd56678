"""The processor that code is made for."""

from __future__ import annotations

import os
from dataclasses import dataclass
from functools import cache

from tilewright.accel.errors import TilewrightError

_SSE2 = frozenset({"sse", "sse2"})
_AVX2 = _SSE2 | {"sse3", "ssse3", "sse4.1", "sse4.2", "avx", "avx2", "fma"}
X86_LEVELS = {
    "sse2": _SSE2,
    "avx2": _AVX2,
    "avx512": _AVX2 | {"avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl"},
}
"""The generations of x86-64 whose vector instructions lead to different schedules."""


@dataclass(frozen=True)
class Cpu:
    """A target triple, and a processor and its features as LLVM names them."""

    triple: str
    name: str = ""
    features: frozenset[str] = frozenset()
    abi: str = ""

    @staticmethod
    @cache
    def native() -> Cpu:
        """This machine's, or the older one that `TILEWRIGHT_CPU` has it stand in for."""
        from llvmlite import binding

        triple = binding.get_process_triple()
        features = frozenset(name for name, has in binding.get_host_cpu_features().items() if has)
        level = os.environ.get("TILEWRIGHT_CPU")
        if not level:
            return Cpu(triple, binding.get_host_cpu_name(), features)
        runnable = [name for name, needed in X86_LEVELS.items() if needed <= features]
        if level not in runnable:
            raise TilewrightError(
                f"TILEWRIGHT_CPU is '{level}', and this processor can stand in for "
                f"{', '.join(runnable) or 'no other'}. Change it, or leave it unset."
            )
        return Cpu(triple, features=X86_LEVELS[level])

    @property
    def vector_lanes(self) -> int:
        """The 32-bit values in one vector register."""
        if "avx512f" in self.features:
            return 16
        if "avx" in self.features:
            return 8
        return 1 if self.triple.startswith("riscv") else 4

    @property
    def vector_registers(self) -> int:
        return (
            32 if "avx512f" in self.features or self.triple.startswith(("aarch64", "arm64")) else 16
        )
