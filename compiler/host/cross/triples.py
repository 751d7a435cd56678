"""Target triples. Only known ones reach LLVM, which ends the process on some others."""

import re
from dataclasses import replace

from tilewright.accel.errors import TilewrightError
from tilewright.compiler.host.cpu import Cpu

_TRIPLE = re.compile(
    r"(?:(?P<riscv>riscv32|riscv64)(?P<extensions>gc?|im?a?(?:fd?)?c?)?|(?P<other>aarch64|x86_64))"
    r"(?:-unknown|-pc)?(?:(?P<linux>-linux(?:-gnu|-musl)?)|(?:-none)?(?:-elf)?)"
)
_BASELINE_FEATURES = {"aarch64": {"neon"}, "x86_64": {"sse2"}}
STRICT_ALIGNMENT = "strict-align"


def cpu_for_triple(triple: str) -> Cpu:
    """The baseline processor of a triple. RISC-V may name its extensions, as in `riscv32imc`."""
    found = _TRIPLE.fullmatch(triple)
    if not found:
        raise TilewrightError(
            f"unknown triple '{triple}'. Give riscv64, riscv32, aarch64 or x86_64, followed by "
            "-linux-gnu, -linux-musl or -none-elf; for example riscv64-linux-gnu."
        )
    architecture = found["riscv"] or found["other"]
    normal = f"{architecture}-unknown{found['linux'] or '-none-elf'}"
    if found["other"]:
        cpu = Cpu(normal, features=frozenset(_BASELINE_FEATURES[architecture]))
        return cpu if found["linux"] else for_device_memory(cpu)  # Its MMU may be off.
    is_microcontroller = architecture == "riscv32" and not found["linux"]
    letters = found["extensions"] or ("imac" if is_microcontroller else "gc")
    extensions = frozenset(letters.replace("g", "imafd")) - {"i"}
    floats = next((letter for letter in "df" if letter in extensions), "")
    abi = ("lp64" if architecture == "riscv64" else "ilp32") + floats
    return Cpu(normal, features=extensions, abi=abi)


def for_device_memory(cpu: Cpu) -> Cpu:
    """AArch64 faults on an unaligned access there. Code for RISC-V makes none anywhere."""
    if cpu.triple.startswith("aarch64"):
        return replace(cpu, features=cpu.features | {STRICT_ALIGNMENT})
    return cpu
