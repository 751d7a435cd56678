"""A program as C functions that need no runtime: no allocation, no threads and no files."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tilewright.accel.errors import TilewrightError
from tilewright.accel.timing import PAGE_BYTES
from tilewright.compiler.host.codegen.builder import POINTER, Value
from tilewright.compiler.host.codegen.kernels import ALIGNMENT_BYTES, aligned, emit_kernel
from tilewright.compiler.host.codegen.modules import Module, kernel_module
from tilewright.compiler.host.cpu import Cpu
from tilewright.compiler.host.cross.header import header_text
from tilewright.compiler.host.cross.launches import DRIVER, Launches
from tilewright.compiler.host.cross.routine import Routine, array_text
from tilewright.compiler.host.cross.strict_alignment import memory_functions
from tilewright.compiler.host.cross.triples import STRICT_ALIGNMENT, for_device_memory
from tilewright.compiler.host.cross.turns import KernelCalls, Turn, turns_of
from tilewright.compiler.host.object_code import object_code
from tilewright.compiler.host.schedules import schedule_for_host
from tilewright.compiler.loops.intrinsic import Intrinsic
from tilewright.compiler.program import HostCall, Program

_OWN_MEMORY = "@own_memory"


class _Symbols(NamedTuple):
    """Of the functions that C may call."""

    load: str
    reset: str
    start: str
    wait: str
    run: str


class Standalone(NamedTuple):
    object_code: bytes
    header: str


def cross_compile(
    program: Program,
    name: str,
    cpu: Cpu,
    intrinsics: Sequence[Intrinsic] = (),
    *,
    in_place: bool = False,
) -> Standalone:
    """The symbols start with `name`, as far as C allows. With `in_place`, the object holds the
    model's memory, and its weights are there already.

    The memory is the program's image, then the kernels' workspace, then how far a run has come."""
    prefix = re.sub(r"[^A-Za-z0-9_]", "_", name if re.match("[A-Za-z]", name) else f"model_{name}")
    if program.segments:
        _check_prefix(prefix)
        cpu = for_device_memory(cpu)
    module, kernels, workspace_bytes = _compile_kernels(program, cpu, intrinsics)
    definitions, turns = [module.text], turns_of(program)
    for turn in turns:
        turn.define(Routine(definitions), kernels)

    memory_bytes, launches = program.dram_bytes + workspace_bytes, None
    if program.segments:
        launches = Launches(program, turns, next_turn=aligned(memory_bytes))
        memory_bytes = aligned(memory_bytes) + ALIGNMENT_BYTES
    alignment_bytes = PAGE_BYTES if program.segments else ALIGNMENT_BYTES
    if in_place:
        definitions.append(_own_memory(program, f"{prefix}_memory", memory_bytes, alignment_bytes))
    symbols = _Symbols(*(f"{prefix}_{what}" for what in _Symbols._fields))
    if launches:
        _define_accelerated(definitions, symbols, program, launches, in_place)
    else:
        _define_on_host(definitions, symbols, program, turns[0], in_place)
    if STRICT_ALIGNMENT in cpu.features:
        definitions.append(memory_functions())
    return Standalone(
        object_code(replace(module, text="\n".join(definitions), symbols=symbols), cpu),
        header_text(program, prefix, cpu, memory_bytes, alignment_bytes, in_place),
    )


def _check_prefix(prefix: str) -> None:
    if prefix in ("tw", "tw_model"):
        raise TilewrightError(
            f"an object named '{prefix}' would define {prefix}_start, as the driver does. "
            "Choose another name."
        )


def _compile_kernels(
    program: Program, cpu: Cpu, intrinsics: Sequence[Intrinsic]
) -> tuple[Module, KernelCalls, int]:
    """The host layers' code, how to call it, and the bytes of workspace that it needs."""
    calls = [step for step in program.steps if isinstance(step, HostCall)]
    kernels = [schedule_for_host(call.layer.kernel, intrinsics) for call in calls]
    codes = [emit_kernel(kernel, cpu.vector_lanes) for kernel in kernels]
    module, kernel_calls = kernel_module(codes), {}
    for call, symbol, code in zip(calls, module.symbols, codes, strict=True):
        given = zip(call.arguments, code.uses_argument, strict=True)
        arguments = (argument if used else 0 for argument, used in given)
        kernel_calls[call] = symbol, [*arguments, *code.constants, program.dram_bytes]
    return module, kernel_calls, max((code.workspace_bytes for code in codes), default=0)


def _own_memory(program: Program, symbol: str, size_bytes: int, alignment_bytes: int) -> str:
    """It has a section of its own, which a linker script can put where the accelerator reaches."""
    memory = np.zeros(size_bytes, np.uint8)
    memory[: program.dram_bytes] = program.image()
    return (
        f'{_OWN_MEMORY} = internal global {array_text(memory)}, section ".data.{symbol}", '
        f"align {alignment_bytes}\n@{symbol} = alias [{size_bytes} x i8], ptr {_OWN_MEMORY}"
    )


def _put_contents(routine: Routine, program: Program, in_place: bool) -> None:
    """Another memory than the object's own gets a copy of what follows the tensors there."""
    if not in_place:
        routine.fill(program.contents)
    elif program.contents:
        function, first = routine.function, min(program.contents)
        own = Value(function, _OWN_MEMORY, POINTER)
        with function.when(routine.memory.differs(own)):
            source = function.offset(own, "int8", first)
            routine.copy(routine.pointer(first), source, program.dram_bytes - first)


def _define_accelerated(
    definitions: list[str], symbols: _Symbols, program: Program, launches: Launches, in_place: bool
) -> None:
    definitions.append(DRIVER)
    load = Routine(definitions)
    _put_contents(load, program, in_place)
    launches.take_over_memory(load)
    if program.state:
        launches.define_reset(Routine(definitions), symbols.reset)
        load.call_void(symbols.reset, load.memory)
    load.define(symbols.load, [load.memory], None)
    launches.define_start(Routine(definitions), symbols.start)
    launches.define_wait(Routine(definitions), symbols.wait)
    launches.define_run(Routine(definitions), symbols.run, symbols.start, symbols.wait)


def _define_on_host(
    definitions: list[str], symbols: _Symbols, program: Program, turn: Turn, in_place: bool
) -> None:
    run = Routine(definitions)
    _put_contents(run, program, in_place)
    parameters = [*run.pointers(len(program.inputs + program.outputs)), run.memory]
    run.define(symbols.run, parameters, run.call(turn.symbol, *parameters))
    if program.state:
        reset = Routine(definitions)
        reset.fill(program.initial_state)
        reset.define(symbols.reset, [reset.memory], None)
