"""Hand-written accelerator programs: assembly text, checked for hazards and run on given DRAM."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from tilewright.accel import assembly, hazards
from tilewright.accel.codec import decode, encode
from tilewright.accel.config import Config
from tilewright.accel.errors import TilewrightError
from tilewright.accel.isa import Instruction
from tilewright.accel.machine import machine_of
from tilewright.accel.memories import Memory, capacity_bytes
from tilewright.accel.timing import PAGE_BYTES, ceil_div, fetch_margin_bytes
from tilewright.compiler.accelerator.codegen.synchronize import synchronize
from tilewright.compiler.checks import checked
from tilewright.compiler.program import Segment
from tilewright.files import PathLike
from tilewright.modules.compilation import load_config
from tilewright.runtime.devices import Rtl, simulate
from tilewright.sim.timing import time_program


@dataclass(frozen=True)
class Run:
    dram: NDArray[np.uint8]
    """As the program left it."""
    total_cycles: int

    def read(self, address: int, shape: int | Sequence[int], dtype: DTypeLike = "int8") -> Any:
        try:
            count = int(np.prod(shape))
            return np.frombuffer(self.dram, dtype, count, address).reshape(shape).copy()
        except (TypeError, ValueError, OverflowError):
            raise TilewrightError(
                f"cannot read {shape} of {dtype} at {address}: DRAM has {self.dram.size} bytes"
            ) from None


@dataclass(frozen=True)
class Assembly:
    """A program that has passed the hazard checker. Get one from `assemble`."""

    instructions: tuple[Instruction, ...]
    config: Config

    def __str__(self) -> str:
        return assembly.listing(self.instructions, self.config)

    def run(self, contents: Mapping[int, ArrayLike], *, device: str = "sim") -> Run:
        """Run on "sim" or "rtl", with arrays at these DRAM addresses and zeros elsewhere."""
        if device not in ("sim", "rtl"):
            raise TilewrightError(f"a program runs on the device sim or rtl, not '{device}'")
        config, placed = self.config, _placed(contents)
        touched = (a for op in self.instructions for a in machine_of(config).accesses(op))
        ends = [a.stop for a in touched if a.memory == Memory.DRAM]
        ends += (address + data.size for address, data in placed)
        entry = ceil_div(max(ends, default=0), PAGE_BYTES) * PAGE_BYTES
        code = np.frombuffer(encode(self.instructions, config), np.uint8)
        size = entry + code.size + fetch_margin_bytes(config)
        if size > capacity_bytes(Memory.DRAM, config):
            raise TilewrightError("the data leaves no room in DRAM for the program after it")
        dram = np.zeros(ceil_div(size, PAGE_BYTES) * PAGE_BYTES, np.uint8)
        for address, data in (*placed, (entry, code)):
            dram[address : address + data.size] = data
        segment = Segment(entry, self.instructions, ())
        if device == "rtl":
            with Rtl(config, None, None) as rtl:
                rtl(segment, dram)
            trace = rtl.traces[0]
        else:
            simulate(config)(segment, dram)
            trace = time_program(self.instructions, config, entry)
        return Run(dram[:entry], trace.total_cycles)


@checked
def assemble(
    text: str, config: Config | PathLike | None = None, *, derive_waits: bool = False
) -> Assembly:
    """Parse, encode and hazard-check a program. With `derive_waits`, the waits in the text are
    replaced by those that the compiler would place."""
    config = load_config(config)
    program = decode(encode(assembly.parse(text, config), config), config)
    if derive_waits:
        program = synchronize(program, config)
    hazards.check(program, config)
    return Assembly(tuple(program), config)


def _placed(contents: Mapping[int, ArrayLike]) -> list[tuple[int, NDArray[np.uint8]]]:
    if not isinstance(contents, Mapping):
        raise TilewrightError("give DRAM's contents as arrays by address, like {0: x, 4096: w}")
    placed, free = [], 0
    for address, array in contents.items():
        if not isinstance(address, int | np.integer) or address < 0:
            raise TilewrightError(f"{address!r} is not a DRAM address")
        if not isinstance(array, np.ndarray) or array.dtype.kind not in "biuf":
            raise TilewrightError(f"the contents at {address} must be a NumPy array of numbers")
        placed.append((int(address), np.ascontiguousarray(array).reshape(-1).view(np.uint8)))
    for address, data in sorted(placed, key=lambda pair: pair[0]):
        if address < free:
            raise TilewrightError(f"the array at {address} overlaps the one that ends at {free}")
        free = address + data.size
    return placed
