"""The instruction set's reference page: `python -m tilewright.accel.reference > docs/isa.md`."""

import dataclasses
import inspect
import sys
import textwrap
from enum import IntEnum

from tilewright.accel.codec import BitField, bit_fields, header_bits
from tilewright.accel.config import Config
from tilewright.accel.isa import (
    EXTENSION_OPCODE,
    FIRST_USER_OPCODE,
    INSTRUCTIONS,
    ISA_VERSION,
    MAX_WAIT,
    OPCODE_BITS,
    SPARSE_INSTRUCTIONS,
    WAIT_BITS,
    Engine,
    Instruction,
)
from tilewright.accel.machine import machine_of
from tilewright.accel.memories import SCRATCHPADS, row_bytes, row_count
from tilewright.accel.presets import SIZES
from tilewright.accel.timing import WORD_BYTES

_INSTRUCTIONS = (*INSTRUCTIONS.values(), *SPARSE_INSTRUCTIONS)

_INTRODUCTION = f"""\
# Instruction set

This is version {ISA_VERSION} of the instruction set, which `accel/isa.py` defines. The page is
generated from that table by `python -m tilewright.accel.reference > docs/isa.md`.
`tilewright inspect MODEL --asm` prints a model's program."""

_SYNCHRONISATION = f"""\
## Synchronisation

Each engine starts and retires its own instructions in program order, beside the other engines.
{inspect.getdoc(Instruction)}
An instruction {MAX_WAIT} or more back on its engine has always retired, as no queue is that long.

The hardware does not detect races. `tilewright.accel.hazards.check` proves these rules instead:

- Two instructions of different engines that no chain of waits orders do not touch overlapping
  ranges of any memory, DRAM included, unless both only read. An operand's range runs from its first
  byte to its last, gaps included.
- Nor do they both write, or both read, one activation bank. The banks are `sram.activation_banks`
  equal, consecutive address ranges, each with one read port, one write port and no arbiter.
- Every range lies inside its memory. No instruction writes a byte twice, or over its own inputs.
- There is one `end`, and it comes last."""

_ASSEMBLY = """\
## Assembly text

`tilewright.accel.assembly` has `listing` and `parse`. A line is an optional index, a mnemonic and
`field=value` pairs; fields that are left out take their defaults. `#` starts a comment.

```asm
0: load dram=0x100 length=64
1: pool channels=16 output=4096 kernel_width=4 kx_stride=16 column_limit=64 op=max wait=load:1
2: store dram=0x200 address=4096 length=16 wait=compute:1  # after the latest compute instruction
3: end
```"""

_ROUNDING = """\
## Rescaling

`rescale(value)` is `value * multiplier / 2**shift`, rounded as the `rounding` field says.

| Mode | Rounding |
|---|---|
| `double` | As gemmlowp: drop up to 31 bits with ties up, then the rest with ties away from zero |
| `away` | Once, with ties away from zero |
| `even` | Once, with ties to even |
| `up` | Once, with ties up. Only in `alu` |
| `floor` | Down, as an arithmetic shift does. Only in `alu` |"""


_PACKING = """\
## Packed weights

`load_packed` reads a stream of beats. The weights, less an offset and modulo 256, are cut into
groups of twice a beat's bytes: 16 on `default`. A group's width is the bits that its largest needs,
sign included, and at least 4. It is stored as that many planes, the lowest first, where a plane has
one bit of each weight. A beat holds four planes, and those of the next group follow at once.

The first beat has the offset in its first byte. The second is a header, with as many 3-bit codes as
fit, from bit 0. Each is 8 less a group's width. The next header follows the beat that completes the
last of those groups."""


def reference_page() -> str:
    config = Config.from_dict({})
    sections = [_INTRODUCTION, _overview(config), _memories(), _encoding(config)]
    sections += [_SYNCHRONISATION, _ASSEMBLY, _ROUNDING, _PACKING]
    for family in _families():
        sections.append(_family(family, config))
    return "\n\n".join(sections) + "\n"


def _overview(config: Config) -> str:
    machine, rows = machine_of(config.override({"gemm.sparsity": "2:4"})), []
    for opcode, cls in machine.opcodes.items():
        unit = machine.unit_of[cls]
        rows.append([f"[`{cls.mnemonic}`](#{cls.mnemonic})", str(opcode), unit.name, unit.engine])
    remark = textwrap.fill(
        f"Opcodes from {FIRST_USER_OPCODE} on are for [plug-in units](extending.md#adding-a-unit). "
        "An opcode that no unit of the design runs stops the accelerator with an error.",
        100,
    )
    return f"{_table(['Instruction', 'Opcode', 'Unit', 'Engine'], rows)}\n\n{remark}"


def _memories() -> str:
    configs = [Config.load(name) for name in SIZES]
    rows = [
        [memory.value, *(f"{row_count(memory, c):,} × {row_bytes(memory, c)} B" for c in configs)]
        for memory in SCRATCHPADS
    ]
    return (
        "## Memories\n\nDRAM addresses are byte offsets from the base register, so a program can "
        "lie anywhere.\nThe scratchpads hold junk until they are written. Their addresses count "
        "rows:\n\n" + _table(["Scratchpad", *(f"`{name}`" for name in SIZES)], rows)
    )


def _encoding(config: Config) -> str:
    rows = [[f"0–{OPCODE_BITS - 1}", "opcode"]]
    for engine in Engine:
        first = OPCODE_BITS + WAIT_BITS * engine
        rows.append([f"{first}–{first + WAIT_BITS - 1}", f"wait on `{engine.name.lower()}`"])
    rows.append([f"from {header_bits(config)}", "the instruction's fields, in order"])
    summary = textwrap.fill(
        "Fields are packed from bit 0, little-endian. Addresses are as wide as the memories need, "
        "so the bit positions on this page are those of the `default` preset. An engine that a "
        "unit adds has its wait after these four, and moves the fields up.",
        100,
    )
    extensions = textwrap.fill(
        f"An instruction is one word of {WORD_BYTES} bytes. If it has a 1 beyond that, extension "
        f"words come before it, the highest bits first. Each has the opcode {EXTENSION_OPCODE} and "
        f"{WORD_BYTES - 1} more bytes. On the presets, only a gemm that `combines` needs one.",
        100,
    )
    return f"## Encoding\n\n{summary}\n\n{_table(['Bits', 'Field'], rows)}\n\n{extensions}"


def _families() -> list[type[Instruction]]:
    """Instructions and the groups of fields that they share, each group before its first use."""
    lineage = (base for cls in _INSTRUCTIONS for base in _lineage(cls))
    return list(dict.fromkeys(lineage))


def _lineage(cls: type[Instruction]) -> list[type[Instruction]]:
    return list(reversed(cls.__mro__[: cls.__mro__.index(Instruction)]))


def _listed_fields(group: type[Instruction], config: Config) -> tuple[BitField, ...]:
    """There are none if instructions have them in different places. Each then lists them itself."""
    fields = bit_fields(group, config)
    users = (cls for cls in _INSTRUCTIONS if issubclass(cls, group))
    return fields if all(bit_fields(cls, config)[: len(fields)] == fields for cls in users) else ()


def _family(cls: type[Instruction], config: Config) -> str:
    concrete = cls in _INSTRUCTIONS
    parts = [f"## `{cls.mnemonic}`" if concrete else f"## {cls.__name__} fields"]
    parts.append(inspect.getdoc(cls) or "")
    if original := next((b for b in _lineage(cls)[:-1] if b in _INSTRUCTIONS), None):
        link = f"[`{original.mnemonic}`](#{original.mnemonic})"
        return "\n\n".join([*parts, f"It has the fields of {link}."])
    groups = [f"[{b.__name__}](#{b.__name__.lower()}-fields)" for b in _lineage(cls)[:-1]]
    if groups:
        parts.append(f"It has the fields of {', '.join(groups)}.")
    defaults = {field.name: field.default for field in dataclasses.fields(cls)}
    listed_before = {f.name for base in _lineage(cls)[:-1] for f in _listed_fields(base, config)}
    fields = bit_fields(cls, config) if concrete else _listed_fields(cls, config)
    rows = [_row(f, defaults[f.name]) for f in fields if f.name not in listed_before]
    if rows:
        parts.append(_table(["Field", "Bits", "Values", "Default", "Meaning"], rows))
    return "\n\n".join(parts)


def _row(field: BitField, default: object) -> list[str]:
    values = f"{field.kind.name}, {field.low} to {field.high:,}"
    if field.kind.enum:
        values = ", ".join(f"`{member.name.lower()}` = {member:d}" for member in field.kind.enum)
    bits = f"{field.offset}–{field.offset + field.width - 1}" if field.width > 1 else field.offset
    shown = f"`{default.name.lower()}`" if isinstance(default, IntEnum) else default
    return [f"`{field.name}`", str(bits), values, str(shown), field.doc]


def _table(header: list[str], rows: list[list[str]]) -> str:
    lines = [f"| {' | '.join(cells)} |" for cells in (header, *rows)]
    return "\n".join([lines[0], "|---" * len(header) + "|", *lines[1:]])


if __name__ == "__main__":
    sys.stdout.buffer.write(reference_page().encode())
