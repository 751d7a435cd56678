"""Admitting a user's unit: everything that would otherwise fail later, and less clearly."""

import dataclasses
import inspect
import os
import re
from collections.abc import Sequence

from tilewright.accel.errors import TilewrightError, did_you_mean
from tilewright.accel.isa import FIRST_USER_OPCODE, OPCODE_BITS, Instruction
from tilewright.accel.machine import BUILT_IN_UNITS, FIRST_ENGINES, MAX_ENGINES
from tilewright.accel.plug_ins import REGISTERED
from tilewright.accel.trace import FETCH_NAME
from tilewright.accel.units.base import COMPUTE_ENGINE, Port, Unit

_NAME = re.compile(r"[a-z][a-z0-9_]{0,31}")
"""Names go into configuration keys, assembly text, Verilog, C and pages, all as they are."""

_LAST_OPCODE = (1 << OPCODE_BITS) - 1
_HEADER_WORDS = ("opcode", "wait", "waits")
_COMPUTE_PORTS = (Port.INPUTS, Port.RESULTS, Port.WEIGHTS, Port.PARAMETERS)
_OTHER_ENGINES_PORTS = (Port.INPUTS, Port.RESULTS)
"""The weight and parameter scratchpads have one read port, which no wait protects."""

_files: dict[str, str | None] = {}
"""The file that registered each unit. A notebook has none."""


def register_unit(unit: Unit) -> Unit:
    """Add a unit to every later design, unless its key `units.NAME` is false.

    The same class, from the same file or from a notebook, replaces its earlier registration.
    """
    if not isinstance(unit, Unit):
        hint = f"{unit.__name__}()" if isinstance(unit, type) else "MyUnit()"
        raise TilewrightError(f"register_unit takes an instance of a Unit, such as {hint}")
    _check_name(getattr(unit, "name", None), f"the name of {type(unit).__name__}")
    others = [other for other in (*BUILT_IN_UNITS, *REGISTERED.values()) if other.name != unit.name]
    file = _calling_file()
    try:
        _check_name_is_free(unit, file)
        _check_parts(unit)
        _check_instructions(unit, others)
        _check_engine(unit, others)
    except TilewrightError as error:
        raise TilewrightError(f"cannot register the unit '{unit.name}': {error}") from None
    REGISTERED[unit.name], _files[unit.name] = unit, file
    return unit


def unregister_unit(name: str) -> None:
    """Take a unit out of every later design, and free its name and opcodes."""
    if name not in REGISTERED:
        raise TilewrightError(f"no unit '{name}' is registered.{did_you_mean(name, REGISTERED)}")
    del REGISTERED[name]


def _calling_file() -> str | None:
    frame = inspect.currentframe()
    while frame and frame.f_globals is globals():
        frame = frame.f_back
    file = frame and frame.f_globals.get("__file__")
    return os.path.realpath(file) if file else None


def _check_name(name: object, what: str) -> None:
    if not isinstance(name, str) or not _NAME.fullmatch(name):
        raise TilewrightError(
            f"{what} is {name!r}; it should be a lower-case letter and up to 31 more letters, "
            "digits or underscores"
        )


def _check_name_is_free(unit: Unit, file: str | None) -> None:
    if any(built_in.name == unit.name for built_in in BUILT_IN_UNITS):
        raise TilewrightError("a built-in unit has that name. Choose another.")
    if unit.name not in REGISTERED:
        return
    earlier, earlier_file = type(REGISTERED[unit.name]).__name__, _files.get(unit.name)
    if earlier != type(unit).__name__ or (file and earlier_file and file != earlier_file):
        place = f" of {earlier_file}" if earlier_file else ""
        raise TilewrightError(
            f"the name is taken by the class {earlier}{place}. Choose another, or first call "
            f"unregister_unit('{unit.name}')."
        )


def _check_parts(unit: Unit) -> None:
    for method in ("accesses", "execute", "cycles"):
        if getattr(type(unit), method) is getattr(Unit, method):
            raise TilewrightError(f"it needs a method called {method}")
    if unit.component is not None and not callable(unit.component):
        raise TilewrightError("its `component` should be its subclass of UnitComponent")


def _check_instructions(unit: Unit, others: list[Unit]) -> None:
    classes = getattr(unit, "instructions", None)
    if not isinstance(classes, Sequence) or not classes or not all(map(_is_instruction, classes)):
        raise TilewrightError("`instructions` should list classes that have @instruction on them")
    owners = {cls: other for other in others for cls in other.instructions}
    for cls in classes:
        _check_name(cls.mnemonic, f"the mnemonic of {cls.__name__}")
        _check_fields(cls)
        for taken, owner in owners.items():
            where = f"the instruction '{taken.mnemonic}' of the unit '{owner.name}'"
            if cls.mnemonic == taken.mnemonic:
                raise TilewrightError(f"the mnemonic is taken by {where}. Choose another.")
            if cls.opcode == taken.opcode:
                used = {other.opcode for other in owners}
                free = (n for n in range(FIRST_USER_OPCODE, _LAST_OPCODE + 1) if n not in used)
                raise TilewrightError(
                    f"opcode {cls.opcode} is taken by {where}. "
                    f"The first free one is {next(free, 'past the last')}."
                )
        if not isinstance(cls.opcode, int) or not FIRST_USER_OPCODE <= cls.opcode <= _LAST_OPCODE:
            raise TilewrightError(
                f"'{cls.mnemonic}' has opcode {cls.opcode!r}. Choose one from {FIRST_USER_OPCODE} "
                f"to {_LAST_OPCODE}; the lower ones are kept for built-in instructions."
            )
        owners[cls] = unit


def _is_instruction(cls: object) -> bool:
    return isinstance(cls, type) and issubclass(cls, Instruction) and "opcode" in vars(cls)


def _check_fields(cls: type[Instruction]) -> None:
    fields = [field for field in dataclasses.fields(cls) if field.name != "waits"]
    for name in (cls.mnemonic, *(field.name for field in fields)):
        if name in _HEADER_WORDS:
            raise TilewrightError(f"'{name}' is a part of every instruction. Choose another name.")
    for field in fields:
        _check_name(field.name, f"a field of '{cls.mnemonic}'")
        if "kind" not in field.metadata:
            raise TilewrightError(f"declare the field '{field.name}' with operand(...)")


def _check_engine(unit: Unit, others: list[Unit]) -> None:
    _check_name(unit.engine, "its engine")
    if unit.engine != COMPUTE_ENGINE and unit.engine in (*FIRST_ENGINES, FETCH_NAME):
        raise TilewrightError(
            f"the name '{unit.engine}' is taken by an engine that only moves data. "
            f"Choose '{COMPUTE_ENGINE}', or a new name for an engine of its own."
        )
    if len({other.engine for other in (*others, unit)}) > MAX_ENGINES:
        raise TilewrightError(f"a design has at most {MAX_ENGINES} engines. Share one of them.")
    offered = _COMPUTE_PORTS if unit.engine == COMPUTE_ENGINE else _OTHER_ENGINES_PORTS
    if refused := [port for port in unit.ports if port not in offered]:
        raise TilewrightError(
            f"the engine '{unit.engine}' has no port '{refused[0]}'. It has {', '.join(offered)}."
        )
