"""A program as C functions that need no runtime: no allocation, no threads and no files."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tilewright.compiler.host.codegen.builder import POINTER, Function, Imports, Value
from tilewright.compiler.host.codegen.kernels import ALIGNMENT_BYTES, emit_kernel
from tilewright.compiler.host.codegen.modules import kernel_module
from tilewright.compiler.host.cpu import Cpu
from tilewright.compiler.host.cross.header import BAD_INDEX, header_text
from tilewright.compiler.host.object_code import object_code
from tilewright.compiler.host.schedules import schedule_for_host
from tilewright.compiler.loops.intrinsic import Intrinsic
from tilewright.compiler.program import Argument, HostCall, Patch, Program, Segment

# The C driver of the exported design. RISC-V passes 32-bit integers sign-extended.
_DRIVER = """
declare signext i32 @tw_start(ptr, i32 signext, i32 signext)
declare signext i32 @tw_wait(ptr, i32 signext)
"""


class Standalone(NamedTuple):
    object_code: bytes
    header: str


def cross_compile(
    program: Program, name: str, cpu: Cpu, intrinsics: Sequence[Intrinsic] = ()
) -> Standalone:
    """The symbols start with `name`, as far as C allows."""
    prefix = re.sub(r"[^A-Za-z0-9_]", "_", name if re.match("[A-Za-z]", name) else f"model_{name}")
    calls = [step for step in program.steps if isinstance(step, HostCall)]
    kernels = [schedule_for_host(call.layer.kernel, intrinsics) for call in calls]
    codes = [emit_kernel(kernel, cpu.vector_lanes) for kernel in kernels]
    module = kernel_module(codes)
    compiled = dict(zip(calls, zip(module.symbols, codes, strict=True), strict=True))

    constants: list[str] = []
    run = _Entry(constants)
    ports = [run.function.fresh(POINTER) for _ in (*program.inputs, *program.outputs)]
    parameters = [*map(str, ports), str(run.memory)]
    entries = {}
    if program.segments:
        parameters += ["ptr %device", "i32 signext %bus_address"]
        load = _Entry(constants)
        load.fill({**program.contents, **program.initial_state})
        load.function.emit("ret void")
        entries[f"{prefix}_load"] = load.function.text(f"define void @{prefix}_load({load.memory})")
    else:
        run.fill(program.contents)
    if program.state:
        reset = _Entry(constants)
        reset.fill(program.initial_state)
        reset.function.emit("ret void")
        heading = f"define void @{prefix}_reset({reset.memory})"
        entries[f"{prefix}_reset"] = reset.function.text(heading)
    for (port, address), source in zip(program.inputs, ports, strict=False):
        run.copy(run.pointer(address), source, port.value.size_bytes)
    for step in program.steps:
        if isinstance(step, Segment):
            for patch in step.patches:
                run.set_address(patch)
            run.start_and_wait(step.entry)
        else:
            symbol, code = compiled[step]
            given = zip(step.arguments, code.uses_argument, strict=True)
            arguments = (argument if used else 0 for argument, used in given)
            run.call_kernel(symbol, [*arguments, *code.constants, program.dram_bytes])
    for (port, address), target in zip(program.outputs, ports[len(program.inputs) :], strict=True):
        run.copy(target, run.pointer(address), port.value.size_bytes)
    run.function.emit("ret i32 0")
    entries[f"{prefix}_run"] = run.function.text(
        f"define signext i32 @{prefix}_run({', '.join(parameters)})"
    )

    text = "\n".join([module.text, _DRIVER, *constants, *entries.values()])
    memory_bytes = program.dram_bytes + max((code.workspace_bytes for code in codes), default=0)
    return Standalone(
        object_code(replace(module, text=text, symbols=tuple(entries)), cpu),
        header_text(program, prefix, cpu, memory_bytes),
    )


class _Entry:
    """One of the functions that C calls. It adds the arrays that it embeds to `constants`."""

    def __init__(self, constants: list[str]) -> None:
        self._constants = constants
        self.function = Function(Imports())
        self.memory = self.function.fresh(POINTER)

    def pointer(self, argument: Argument) -> Value:
        if isinstance(argument, np.ndarray):
            return self._embed(argument)
        return self.function.offset(self.memory, "int8", argument)

    def copy(self, target: Value, source: Value, size_bytes: int) -> None:
        self.function.emit(f"call void @llvm.memcpy({target}, {source}, i64 {size_bytes}, i1 0)")

    def fill(self, contents: Mapping[int, NDArray[Any]]) -> None:
        for address, data in contents.items():
            self.copy(self.pointer(address), self._embed(data), data.nbytes)

    def call_kernel(self, symbol: str, arguments: Sequence[Argument]) -> None:
        pointers = ", ".join(str(self.pointer(argument)) for argument in arguments)
        fault = self.function.assign(f"call i32 @{symbol}({pointers}, ptr null)", "int32")
        self._return_on_error(fault.differs(0).select(fault.like(BAD_INDEX), 0))

    def set_address(self, patch: Patch) -> None:
        """Every target is little-endian, as the instruction is."""
        assign, last = self.function.assign, len(patch.addresses) - 1
        given = assign(f"load i32, {self.pointer(patch.position)}", "int32")
        least = assign(f"call i32 @llvm.smax.i32({given}, i32 0)", "int32")
        position = assign(f"call i32 @llvm.smin.i32({least}, i32 {last})", "int32")
        table = self._embed(patch.addresses.astype("<u4"))
        entry = assign(f"getelementptr i32, {table}, {position}", POINTER)
        self.copy(self.pointer(patch.field), entry, 4)

    def start_and_wait(self, entry: int) -> None:
        self.function.emit("fence seq_cst")
        for call in (
            f"@tw_start(ptr %device, i32 signext %bus_address, i32 signext {entry})",
            "@tw_wait(ptr %device, i32 signext -1)",
        ):
            self._return_on_error(self.function.assign(f"call signext i32 {call}", "int32"))
        self.function.emit("fence seq_cst")

    def _return_on_error(self, result: Value) -> None:
        self.function.return_if(result.differs(0), result)

    def _embed(self, data: NDArray[Any]) -> Value:
        name, escaped = f"@constant{len(self._constants)}", data.tobytes().hex("\\")
        array = f'[{data.nbytes} x i8] c"\\{escaped}"'
        self._constants.append(f"{name} = private constant {array}, align {ALIGNMENT_BYTES}")
        return Value(self.function, name, POINTER)
