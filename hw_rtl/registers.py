"""The AXI4-Lite register map, as data. The RTL, the C driver and the docs are derived from it.

To run a program: check `identity`, `isa_version` and `fingerprint`, write `dram_base` and `entry`,
write `Control.START`, wait for the interrupt or until `Status.BUSY` falls, read `status` and the
counters, and write `Control.CLEAR`.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum, IntFlag

from tilewright.accel.machine import FIRST_ENGINES
from tilewright.accel.trace import FETCH_NAME

ADDRESS_BITS = 12
REGISTER_BITS = 32
DRAM_BASE_ALIGNMENT = 4096
ENTRY_ALIGNMENT = 64
IDENTITY = int.from_bytes(b"TLWR", "big")


class Control(IntFlag):
    START = 1  # zeroes the counters and runs; ignored while busy, or after an uncleared error
    CLEAR = 2  # clears DONE, the error and the interrupt; may be written together with START
    ABORT = 4  # stops the program once the bursts in flight have ended; ignored unless busy


class Status(IntFlag):
    BUSY = 1
    DONE = 2  # the program reached its `end`
    ERROR = 4  # it stopped early; the `Fault` is at FAULT_SHIFT


class Fault(IntEnum):
    NONE = 0
    ILLEGAL_INSTRUCTION = 1
    BUS_ERROR = 2
    ABORTED = 3


FAULT_SHIFT = 4
FAULT_BITS = 2


class EngineState(IntFlag):
    """The low bits of an `<engine>_state` register. Further engines' waits follow."""

    QUEUED = 1  # an instruction is at the head of its queue
    RUNNING = 2  # one has started and not retired
    WAITS_FOR_LOAD = 4
    WAITS_FOR_WEIGHTS = 8
    WAITS_FOR_COMPUTE = 16
    WAITS_FOR_STORE = 32


FIRST_WAIT_BIT = 2


@dataclass(frozen=True)
class Register:
    name: str
    offset: int
    writable: bool
    doc: str


def stall_register(engine: str, cause: str) -> str:
    """A cause is an engine, or `FETCH_NAME`."""
    return f"{engine}_stall_{cause}"


def engine_register(engine: str, what: str) -> str:
    """The name of an engine's `state`, `retired` or `busy` register."""
    return f"{engine}_{what}"


_WRITABLE = {
    "control": "bit 0 starts; 1 clears done, the error and the interrupt; 2 aborts; reads as 0",
    "interrupt_enable": "bit 0: hold `irq` high while done or error is set",
    "dram_base": "added to every DRAM address; a multiple of 4096; fixed while busy",
    "entry": "the first instruction, from dram_base; a multiple of 64; fixed while busy",
}
_READ_ONLY = {
    "status": "bit 0 busy, 1 done, 2 error; bits 5:4 are 1 (illegal instruction), 2 (bus error) "
    "or 3 (aborted)",
    "dispatched": "instructions handed to the engines; the index of an illegal instruction",
    "cycles": "from the start command until `end` retires",
    "read_bytes": "bytes in every read beat, instruction fetch included",
    "write_bytes": "bytes in every write beat",
    "compute_steps": "cycles in which the compute pipeline was fed",
}
CONSTANTS = {
    "identity": f"{IDENTITY:#x}, which is TLWR in ASCII",
    "isa_version": "the version of the instruction set",
    "fingerprint": "a hash of the sizes, units and encoding that a program must be compiled for",
}
"""They end the window, where hardware of ISA version 1 reads as zero."""


def register_map(engines: Sequence[str]) -> dict[str, Register]:
    """Every register by name, in address order. Counters wrap, and hold until the next start.

    What a further engine adds follows the first four's, so no other offset depends on the design.
    """
    docs = _WRITABLE | _READ_ONLY | _engine_registers(FIRST_ENGINES) | _engine_registers(engines)
    size = REGISTER_BITS // 8
    offsets = range(0, 1 << ADDRESS_BITS, size)
    placed = [
        *zip(docs.items(), offsets, strict=False),
        *zip(CONSTANTS.items(), offsets[-len(CONSTANTS) :], strict=True),
    ]
    return {name: Register(name, at, name in _WRITABLE, doc) for (name, doc), at in placed}


def _engine_registers(engines: Sequence[str]) -> dict[str, str]:
    docs, waits = {}, f"bits {FIRST_WAIT_BIT + len(engines) - 1}:{FIRST_WAIT_BIT} its unmet waits"
    for engine in engines:
        docs[engine_register(engine, "state")] = f"bit 0 queued, 1 running; {waits}"
        docs[engine_register(engine, "retired")] = "instructions that it has retired"
        docs[engine_register(engine, "busy")] = "cycles with an instruction started and not retired"
        for cause in engines:
            docs[stall_register(engine, cause)] = f"idle cycles with a wait for {cause}"
        docs[stall_register(engine, FETCH_NAME)] = "idle cycles with an empty queue"
    return docs


REGISTERS = register_map(FIRST_ENGINES)
"""Those that every design has."""
