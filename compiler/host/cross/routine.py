"""One function of a cross-compiled model, which works on the model's memory."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilewright.compiler.host.codegen.builder import POINTER, Function, Imports, Value
from tilewright.compiler.host.codegen.kernels import ALIGNMENT_BYTES
from tilewright.compiler.host.cross.header import BAD_INDEX
from tilewright.compiler.host.cross.upkeep import FIELD_BYTES
from tilewright.compiler.program import Argument, Patch


def array_text(data: NDArray[Any]) -> str:
    escaped = data.tobytes().hex("\\")
    return f'[{data.nbytes} x i8] c"\\{escaped}"'


def listed(values: Sequence[Value]) -> str:
    """As parameters or arguments. RISC-V passes 32-bit integers sign-extended."""
    return ", ".join(f"i32 signext {v.text}" if v.dtype == "int32" else str(v) for v in values)


class Routine:
    """It adds its own text, and the arrays that it embeds, to `definitions`."""

    def __init__(self, definitions: list[str]) -> None:
        self._definitions = definitions
        self.function = Function(Imports())
        self.memory = self.function.fresh(POINTER)

    def define(self, symbol: str, parameters: Sequence[Value], result: Value | int | None) -> None:
        """Ends it. With no `result` it is void."""
        if isinstance(result, int):
            result = self.number(result)
        self.function.emit(f"ret {result or 'void'}")
        heading = f"define {'signext i32' if result else 'void'} @{symbol}({listed(parameters)})"
        self._definitions.append(self.function.text(heading))

    def pointers(self, count: int) -> list[Value]:
        return [self.function.fresh(POINTER) for _ in range(count)]

    def number(self, value: int) -> Value:
        return self.function.constant(value, "int32")

    def pointer(self, argument: Argument) -> Value:
        if isinstance(argument, np.ndarray):
            return self._embed(argument)
        return self.function.offset(self.memory, "int8", argument)

    def call(self, symbol: str, *arguments: Value) -> Value:
        return self.function.assign(f"call signext i32 @{symbol}({listed(arguments)})", "int32")

    def call_void(self, symbol: str, *arguments: Value) -> None:
        self.function.emit(f"call void @{symbol}({listed(arguments)})")

    def return_on_error(self, result: Value) -> None:
        self.function.return_if(result.differs(0), result)

    def copy(self, target: Value, source: Value, size_bytes: int) -> None:
        self.function.emit(f"call void @llvm.memcpy({target}, {source}, i64 {size_bytes}, i1 0)")

    def fill(self, contents: Mapping[int, NDArray[Any]]) -> None:
        for address, data in contents.items():
            self.copy(self.pointer(address), self._embed(data), data.nbytes)

    def call_kernel(self, symbol: str, arguments: Sequence[Argument]) -> None:
        pointers = ", ".join(str(self.pointer(argument)) for argument in arguments)
        fault = self.function.assign(f"call i32 @{symbol}({pointers}, ptr null)", "int32")
        self.return_on_error(fault.differs(0).select(fault.like(BAD_INDEX), 0))

    def set_address(self, patch: Patch) -> None:
        """Every target is little-endian, as the instruction is."""
        assign, last = self.function.assign, len(patch.addresses) - 1
        given = assign(f"load i32, {self.pointer(patch.position)}", "int32")
        least = assign(f"call i32 @llvm.smax.i32({given}, i32 0)", "int32")
        position = assign(f"call i32 @llvm.smin.i32({least}, i32 {last})", "int32")
        table = self._embed(patch.addresses.astype("<u4"))
        entry = assign(f"getelementptr i32, {table}, {position}", POINTER)
        self.copy(self.pointer(patch.field), entry, FIELD_BYTES)

    def _embed(self, data: NDArray[Any]) -> Value:
        name = f"@constant{len(self._definitions)}"
        array = f"{array_text(data)}, align {ALIGNMENT_BYTES}"
        self._definitions.append(f"{name} = private constant {array}")
        return Value(self.function, name, POINTER)
