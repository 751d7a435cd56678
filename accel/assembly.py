"""Instructions as text, and back.

    12: load dram=4096 address=64 length=300 wait=compute:2,store:1  # a comment

The leading index is optional and ignored. Fields that are left out take their defaults.
"""

import dataclasses
import re
from collections.abc import Iterable
from enum import IntEnum
from typing import Any, TypeVar

from tilewright.accel.config import Config
from tilewright.accel.errors import TilewrightError, did_you_mean
from tilewright.accel.isa import MAX_WAIT, Instruction, Kind, padded_waits
from tilewright.accel.machine import Machine, machine_of

_T = TypeVar("_T")


def to_text(instruction: Instruction, config: Config | None = None) -> str:
    """The configuration names the engines. By default it has every registered unit."""
    return _line(instruction, machine_of(config or Config()))


def listing(program: Iterable[Instruction], config: Config | None = None) -> str:
    """One numbered line per instruction."""
    machine = machine_of(config or Config())
    lines = [_line(instruction, machine) for instruction in program]
    digits = len(str(len(lines) - 1))
    return "".join(f"{index:>{digits}}: {line}\n" for index, line in enumerate(lines))


def parse(text: str, config: Config | None = None) -> list[Instruction]:
    """The instructions in `text`. `encode` checks that the design can hold and run them."""
    machine, program = machine_of(config or Config()), []
    for number, line in enumerate(text.removeprefix("\ufeff").splitlines(), start=1):
        code = re.sub(r"^\s*\d+\s*:", "", line.partition("#")[0]).lower()
        if words := re.sub(r"\s*([=:,])\s*", r"\1", code).split():
            try:
                program.append(_parse_instruction(machine, *words))
            except TilewrightError as error:
                raise TilewrightError(f"line {number}: {error}") from None
    return program


def _line(instruction: Instruction, machine: Machine) -> str:
    words = [instruction.mnemonic]
    for name, field in _operands(type(instruction)).items():
        value, enum = getattr(instruction, name), field.metadata["kind"].enum
        if value != field.default:
            words.append(f"{name}={enum(value).name.lower() if enum else int(value)}")
    waits = zip(machine.engines, padded_waits(instruction, len(machine.engines)), strict=True)
    if awaited := [f"{engine}:{distance}" for engine, distance in waits if distance]:
        words.append(f"wait={','.join(awaited)}")
    return " ".join(words)


def _operands(cls: type[Instruction]) -> dict[str, dataclasses.Field[Any]]:
    return {field.name: field for field in dataclasses.fields(cls) if "kind" in field.metadata}


def _parse_instruction(machine: Machine, mnemonic: str, *words: str) -> Instruction:
    units = (*machine.units, *machine.left_out)
    classes = {cls.mnemonic: cls for unit in units for cls in unit.instructions}
    cls = _choose(mnemonic, classes, "instruction")
    operands = _operands(cls)
    values: dict[str, Any] = {"waits": (0,) * len(machine.engines)}
    for name, text in _pairs(words, "=", "field=value").items():
        field = _choose(name, {**operands, "wait": None}, f"{mnemonic} field")
        if field is None:
            values["waits"] = _parse_waits(text, machine.engines)
        else:
            values[name] = _parse_value(name, text, field.metadata["kind"])
    return cls(**values)


def _parse_waits(text: str, engines: tuple[str, ...]) -> tuple[int, ...]:
    waits, numbers = [0] * len(engines), {name: number for number, name in enumerate(engines)}
    for name, distance in _pairs(text.split(","), ":", "engine:distance").items():
        engine = _choose(name, numbers, "engine")
        waits[engine] = _parse_integer("wait", distance)
        if not 0 <= waits[engine] <= MAX_WAIT:
            raise TilewrightError(f"a wait of {distance} is outside 0 to {MAX_WAIT}")
    return tuple(waits)


def _parse_value(name: str, text: str, kind: Kind) -> int:
    return _choose(text, _members(kind.enum), name) if kind.enum else _parse_integer(name, text)


def _parse_integer(name: str, text: str) -> int:
    try:
        return int(text, 16 if "0x" in text else 10)
    except ValueError:
        raise TilewrightError(f"{name} takes an integer and got '{text}'") from None


def _pairs(words: Iterable[str], separator: str, form: str) -> dict[str, str]:
    pairs: dict[str, str] = {}
    for word in words:
        name, found, value = word.partition(separator)
        if not found:
            raise TilewrightError(f"expected {form} and got '{word}'")
        if name in pairs:
            raise TilewrightError(f"'{name}' is given twice")
        pairs[name] = value
    return pairs


def _members(enum: type[IntEnum]) -> dict[str, IntEnum]:
    return {member.name.lower(): member for member in enum}


def _choose(word: str, choices: dict[str, _T], what: str) -> _T:
    if word not in choices:
        hint = did_you_mean(word, choices) or f" Choose from {', '.join(choices)}."
        raise TilewrightError(f"unknown {what} '{word}'.{hint}")
    return choices[word]
