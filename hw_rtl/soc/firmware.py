"""A system's two programs: the boot ROM, and the firmware that runs a model."""

import importlib.util
import itertools
import re
import shlex
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from tilewright.hw_rtl.soc.memory_map import DRAM_BASE
from tilewright.hw_rtl.soc.tools import PICOLIBC_SPECS, render, toolchain_prefix
from tilewright.hw_rtl.tools import run_tool

TRIPLE = "riscv32im-none-elf"
LAST_LINE = "The firmware has stopped."
RESERVED_BYTES = 512 << 10
"""Of DRAM, for the stack and the C library."""
_STACK_BYTES = RESERVED_BYTES // 2
_ALIGNMENT_BYTES = 32
"""A cache line, so that a copy reads none that it does not need."""
_MEMORY_TEST_BYTES = 64 << 10

# In the 2.2 specification, the base set has the CSR instructions, so the name finds its libraries.
_FLAGS = (
    *("-march=rv32im", "-misa-spec=2.2", "-mabi=ilp32", f"--specs={PICOLIBC_SPECS}"),
    *("-nostartfiles", "-ffunction-sections", "-fdata-sections", "-I."),
)
_HEADERS = {"hw/common.h": "software/include", "system.h": "cores/cpu/vexriscv"}
_HEADERS["csr-defs.h"] = _HEADERS["system.h"]
"""Those of LiteX that its generated ones include."""
_BOOT_SOURCES = (
    *("cores/cpu/vexriscv/boot-helper.S", "software/bios/boot.c", "software/libc/stdio.c"),
    *(f"software/libbase/{name}.c" for name in ("crc16", "memtest", "progress", "system", "uart")),
    *(f"software/liblitedram/{name}.c" for name in ("accessors", "sdram")),
)


class Sample(NamedTuple):
    inputs: Sequence[bytes]
    expected: Sequence[bytes]
    """Each may be shorter than its output, and the rest of that is not compared."""


class Model(NamedTuple):
    """Cross-compiled under the name `net`, with its weights in place."""

    object_code: bytes
    header: str
    is_accelerated: bool
    has_state: bool
    input_bytes: Sequence[int]
    output_bytes: Sequence[int]
    samples: Sequence[Sample]
    name: str = "a model"

    @property
    def input_offsets(self) -> list[int]:
        return _offsets(self.input_bytes)

    @property
    def output_offsets(self) -> list[int]:
        return _offsets(self.output_bytes)

    def bytes_for(self, samples: int) -> int:
        """In DRAM: their inputs, the outputs that are expected, and those of every run."""
        return samples * self.input_offsets[-1] + (2 * samples + 1) * self.output_offsets[-1]


class Firmware(NamedTuple):
    image: bytes
    """It is loaded at the start of DRAM."""
    outputs_offset: int
    """Where in DRAM each run's outputs follow those of the last."""


def build_firmware(model: Model, folder: Path) -> Firmware:
    """`folder` has LiteX's generated headers and the accelerator's driver, and gains the rest."""
    for name, place in _HEADERS.items():
        (folder / name).parent.mkdir(exist_ok=True)
        shutil.copyfile(_litex_folder() / place / name, folder / name)
    prefix = toolchain_prefix()
    commands = [
        [
            *(f"{prefix}gcc", *_FLAGS, "--picolibc-buildtype=release", "-O2", "-T", "firmware.ld"),
            *("main.c", "net.o", "-lm", "-o", "firmware.elf"),
        ],
        [f"{prefix}objcopy", "-O", "binary", "firmware.elf", "firmware.bin"],
    ]
    main = render("main.c", model=model, alignment=_ALIGNMENT_BYTES, last_line=LAST_LINE)
    files = {
        "net.o": model.object_code,
        "net.h": model.header.encode(),
        "inputs.bin": b"".join(_laid_out(s.inputs, model.input_offsets) for s in model.samples),
        "expected.bin": b"".join(
            _laid_out(s.expected, model.output_offsets) for s in model.samples
        ),
        "main.c": main.encode(),
        "firmware.ld": render("firmware.ld", stack_bytes=_STACK_BYTES).encode(),
        "build.sh": shell_script(commands).encode(),
    }
    for name, content in files.items():
        (folder / name).write_bytes(content)
    for command in commands:
        run_tool("the RISC-V toolchain", command, folder)
    symbols = run_tool("the RISC-V toolchain", [f"{prefix}nm", "firmware.elf"], folder)
    (address,) = re.findall(r"^(\w+) \w outputs$", symbols, re.M)
    return Firmware((folder / "firmware.bin").read_bytes(), int(address, 16) - DRAM_BASE)


def build_boot_rom(headers_folder: Path) -> bytes:
    """For the system whose headers are in generated/, under that folder."""
    prefix, litex = toolchain_prefix(), _litex_folder()
    includes = ("software", "software/include", "cores/cpu/vexriscv")
    options = [*_FLAGS, "-Os", "-w", f"-I{headers_folder}", f"-L{headers_folder}"]
    options += [f"-I{litex / name}" for name in includes]
    options += ["-DUART_POLLING", "-DPICOLIBC_INTEGER_PRINTF_SCANF", "-D__vexriscv__"]
    options += [f"-DMEMTEST_DATA_SIZE={_MEMORY_TEST_BYTES}"]
    with tempfile.TemporaryDirectory(prefix="tilewright-") as scratch:
        folder = Path(scratch)
        (folder / "main.c").write_text(render("boot.c"), encoding="utf-8")
        gcc, sources = [f"{prefix}gcc", *options], [str(litex / name) for name in _BOOT_SOURCES]
        script = str(litex / "software/bios/linker.ld")
        for command in (
            # The script puts the start-up code first by its object's name.
            [*gcc, "-c", str(litex / "cores/cpu/vexriscv/crt0.S")],
            [*gcc, "-T", script, "crt0.o", "main.c", *sources, "-o", "boot.elf"],
            [f"{prefix}objcopy", "-O", "binary", "boot.elf", "boot.bin"],
        ):
            run_tool("the RISC-V toolchain", command, folder)
        return (folder / "boot.bin").read_bytes()


def shell_script(commands: Sequence[Sequence[str]]) -> str:
    lines = ["#!/bin/sh", "set -e", 'cd "$(dirname "$0")"', *map(shlex.join, commands)]
    return "\n".join(lines) + "\n"


def _litex_folder() -> Path:
    spec = importlib.util.find_spec("litex")
    assert spec and spec.origin
    return Path(spec.origin).with_name("soc")


def _offsets(sizes: Sequence[int]) -> list[int]:
    """Of each of some tensors that follow one another, and then of the end."""
    padded = (size + -size % _ALIGNMENT_BYTES for size in sizes)
    return list(itertools.accumulate(padded, initial=0))


def _laid_out(tensors: Sequence[bytes], offsets: Sequence[int]) -> bytes:
    places = zip(tensors, itertools.pairwise(offsets), strict=True)
    return b"".join(tensor.ljust(stop - start, b"\0") for tensor, (start, stop) in places)
