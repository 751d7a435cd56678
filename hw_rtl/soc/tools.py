"""What a system needs besides Tilewright, and how to get it."""

import importlib.metadata
import shutil
from pathlib import Path
from typing import Any

from tilewright.accel.errors import TilewrightError, install_command
from tilewright.accel.source_templates import source_templates
from tilewright.hw_rtl.bench.compiler import find_compiler
from tilewright.hw_rtl.tools import run_tool

_PACKAGES = ("litex", "litedram", "liteeth", "litex-boards", "migen", "pythondata-cpu-vexriscv")
_PREFIXES = ("riscv64-unknown-elf-", "riscv32-unknown-elf-", "riscv-none-elf-")
PICOLIBC_SPECS = "picolibc.specs"


def litex_versions() -> list[str]:
    try:
        return [importlib.metadata.version(name) for name in _PACKAGES]
    except importlib.metadata.PackageNotFoundError as error:
        raise TilewrightError(
            f"a system is built by LiteX, and {error.name} is not installed. "
            f"Run: {install_command('soc')}"
        ) from None


def toolchain_prefix() -> str:
    """Of a bare-metal GCC for RISC-V that has picolibc."""
    installed = [prefix for prefix in _PREFIXES if shutil.which(f"{prefix}gcc")]
    for prefix in installed:
        command = [f"{prefix}gcc", f"-print-file-name={PICOLIBC_SPECS}"]
        if Path(run_tool("GCC", command, Path.cwd()).strip()).is_absolute():
            return prefix
    lack = f"{installed[0]}gcc has no picolibc" if installed else "there is none on PATH"
    raise TilewrightError(
        f"the firmware needs a bare-metal GCC for RISC-V with picolibc, and {lack}. "
        "Run: apt install gcc-riscv64-unknown-elf picolibc-riscv64-unknown-elf"
    )


def check_simulator_tools() -> None:
    if not shutil.which("verilator"):
        raise TilewrightError(
            "a system is simulated by Verilator, which is not on PATH. Run `apt install "
            "verilator`, or install it from conda-forge."
        )
    find_compiler()


def render(template: str, **context: Any) -> str:
    templates = source_templates(Path(__file__).with_name("templates"))
    return str(templates.get_template(f"{template}.j2").render(context))
