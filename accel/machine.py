"""A machine: a configuration, the units that it builds, and all that follows from those."""

import dataclasses
import hashlib
import json
from collections.abc import Sequence
from functools import cached_property, lru_cache
from typing import TypeVar

from tilewright.accel.config import Config
from tilewright.accel.isa import (
    ISA_VERSION,
    OPCODE_BITS,
    SPARSE_INSTRUCTIONS,
    WAIT_BITS,
    Engine,
    IllegalInstruction,
    Instruction,
    Scan,
)
from tilewright.accel.plug_ins import HOW_TO_REGISTER
from tilewright.accel.state import Access, State
from tilewright.accel.timing import WORD_BYTES
from tilewright.accel.units.alu import AluUnit
from tilewright.accel.units.array import ArrayUnit
from tilewright.accel.units.base import BusUnit, Unit
from tilewright.accel.units.line_buffers import LineBufferUnit
from tilewright.accel.units.move import MoveUnit
from tilewright.accel.units.pool import PoolUnit
from tilewright.accel.units.sparse import SparseArrayUnit, SparseWeightsUnit
from tilewright.accel.units.systolic import SystolicArrayUnit
from tilewright.accel.units.transfers import LoadUnit, StoreUnit, WeightsUnit
from tilewright.accel.units.unpacker import UnpackerUnit
from tilewright.accel.units.vector import ElementwiseUnit, LookupUnit

BUILT_IN_UNITS: tuple[Unit, ...] = (
    LoadUnit(),
    WeightsUnit(),
    StoreUnit(),
    ArrayUnit(),
    PoolUnit(),
    ElementwiseUnit(),
    LookupUnit(),
    MoveUnit(),
    AluUnit(),
    LineBufferUnit(),
    UnpackerUnit(),
)
_SYSTOLIC_UNITS = (SystolicArrayUnit(),)
_SPARSE_UNITS = (SparseArrayUnit(), SparseWeightsUnit())
"""Each takes the place of the built-in unit of its name."""

_ARRAY_NEEDED: dict[type[Instruction], str] = {
    Scan: "gemm.dataflow = 'broadcast'",
    **dict.fromkeys(SPARSE_INSTRUCTIONS, "gemm.sparsity = '2:4'"),
}
FIRST_ENGINES = tuple(engine.name.lower() for engine in Engine)
"""Every machine has these, under these numbers. Any others come after them."""

MAX_ENGINES = 8
"""Each adds a wait to every instruction. With this many, most still take one word."""

_HARDWARE_KEYS = ("gemm.", "sram.", "queues.", "dram.bytes_per_cycle", "dram.outstanding_bursts")
"""The beginnings of the keys that shape the hardware, beside its lanes and its units."""

_T = TypeVar("_T")


class Machine:
    """Get one from `machine_of`."""

    def __init__(self, config: Config) -> None:
        self.config = config
        built_in = _built_in_units(config)
        switches, known = dict(config.units), (*built_in, *config.plug_ins)
        self.left_out = tuple(unit for unit in known if not switches.get(unit.name, True))
        self.units: tuple[Unit, ...] = tuple(unit for unit in known if unit not in self.left_out)
        self.plug_ins = tuple(unit for unit in self.units if unit not in built_in)
        self.engines = tuple(dict.fromkeys([*FIRST_ENGINES, *(u.engine for u in self.units)]))
        """Their names. An engine's number is its place here, and in an instruction's waits."""

        owners = {cls: unit for unit in self.units for cls in unit.instructions}
        self.opcodes = {cls.opcode: cls for cls in sorted(owners, key=lambda cls: cls.opcode)}
        self.unit_of = _ByInstruction(owners, self.left_out)
        numbers = {cls: self.engines.index(unit.engine) for cls, unit in owners.items()}
        self.engine_of = _ByInstruction(numbers, self.left_out)

    def units_on(self, engine: str) -> list[Unit]:
        return [unit for unit in self.units if unit.engine == engine]

    @cached_property
    def on_chip_engines(self) -> tuple[str, ...]:
        """Those that compute, as opposed to those that move data to or from DRAM."""
        on_bus = {unit.engine for unit in self.units if isinstance(unit, BusUnit)}
        return tuple(engine for engine in self.engines if engine not in on_bus)

    def require(self, cls: type[Instruction]) -> Unit:
        """The unit that runs it. Raises `IllegalInstruction` if there is none."""
        return self.unit_of[cls]

    def accesses(self, op: Instruction) -> Sequence[Access]:
        return self.unit_of[type(op)].accesses(op, self.config)

    def execute(self, op: Instruction, state: State) -> None:
        self.unit_of[type(op)].execute(op, state)

    @cached_property
    def fingerprint(self) -> str:
        """Equal for two machines that have the same sizes, units and encoding.

        Built hardware holds it, so it is made only from what users see, and from no name in this
        code. Keys at their defaults are left out, so that adding a key does not change it.
        """
        defaults = Config().to_dict()
        facts = {
            "isa": [ISA_VERSION, WORD_BYTES, OPCODE_BITS, WAIT_BITS],
            "keys": {
                key: value
                for key, value in self.config.to_dict().items()
                if key.startswith(_HARDWARE_KEYS) and value != defaults[key]
            },
            "lanes": self.config.lanes,
            "instructions": [self._encoding(cls) for cls in self.opcodes.values()],
        }
        return hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()[:24]

    @property
    def fingerprint_word(self) -> int:
        """Its first 32 bits, which a register gives and the driver compares."""
        return int(self.fingerprint[:8], 16)

    def _encoding(self, cls: type[Instruction]) -> list[object]:
        fields = []
        for field in dataclasses.fields(cls):
            if kind := field.metadata.get("kind"):
                choices = [choice.name for choice in sorted(kind.enum or ())]
                fields.append([field.name, *map(int, kind.limits(self.config)), choices])
        return [cls.mnemonic, cls.opcode, self.engine_of[cls], fields]


def _built_in_units(config: Config) -> tuple[Unit, ...]:
    units = {unit.name: unit for unit in BUILT_IN_UNITS}
    if config.gemm.is_systolic:
        units |= {unit.name: unit for unit in _SYSTOLIC_UNITS}
        del units[LineBufferUnit.name]
    if config.gemm.is_sparse:
        units |= {unit.name: unit for unit in _SPARSE_UNITS}
    return tuple(units.values())


@lru_cache(maxsize=64)
def machine_of(config: Config) -> Machine:
    """A `Config` holds its plug-in units, so whatever is cached by one is cached by those too."""
    return Machine(config)


class _ByInstruction(dict[type[Instruction], _T]):
    """A table by class of instruction, which says why it lacks one."""

    def __init__(self, entries: dict[type[Instruction], _T], left_out: tuple[Unit, ...]) -> None:
        super().__init__(entries)
        self._left_out = left_out

    def __missing__(self, cls: type[Instruction]) -> _T:
        name = getattr(cls, "mnemonic", cls.__name__)
        for unit in self._left_out:
            if cls in unit.instructions:
                raise IllegalInstruction(
                    f"'{name}' needs a unit that this design leaves out; set {unit.key}=true"
                )
        if cls in _ARRAY_NEEDED:
            raise IllegalInstruction(f"'{name}' needs {_ARRAY_NEEDED[cls]}")
        raise IllegalInstruction(f"no unit of this design runs '{name}'. {HOW_TO_REGISTER}")
