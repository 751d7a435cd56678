"""A kernel as an OpenCL C program, with a function for each of its outermost statements."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from tilewright.accel.errors import TilewrightError
from tilewright.compiler.loops.expr import GLOBAL, Buffer
from tilewright.compiler.loops.index import Index
from tilewright.compiler.loops.kernel import Kernel, storage
from tilewright.compiler.loops.lower_reductions import lower_reductions
from tilewright.compiler.loops.stmt import Allocate, Block, For, LoopKind, Stmt
from tilewright.compiler.opencl.expressions import C_TYPES, PRELUDE, Expressions
from tilewright.compiler.opencl.launches import BLOCK_AXES, THREAD_AXES, Launch, plan_launch


class Source(NamedTuple):
    """Function `launch<n>` takes the buffers in order, then a pointer to an int for faults."""

    text: str
    launches: list[Launch]
    buffers: list[Allocate]
    gathered: list[Buffer]


def generate(kernel: Kernel) -> Source:
    lowered = Kernel(kernel.name, kernel.inputs, kernel.outputs, lower_reductions(kernel.body))
    launches = [plan_launch(stmt) for stmt in lowered.body if not isinstance(stmt, Allocate)]
    windows = storage(lowered)
    inside = {b for x in launches for b in (*x.private, *(window.buffer for window in x.shared))}
    buffers = [window for buffer, window in windows.items() if buffer not in inside]
    if scoped := [window.buffer for window in buffers if window.buffer.scope != GLOBAL]:
        raise TilewrightError(
            f"'{scoped[0].name}' is in scope '{scoped[0].scope}', so it must be cached inside the "
            "loops that are bound to blocks"
        )
    writer = _Writer(windows)
    for number, launch in enumerate(launches):
        writer.function(f"launch{number}", launch, buffers)
    doubles = "#pragma OPENCL EXTENSION cl_khr_fp64 : enable\n"
    text = _indented(writer.lines)
    return Source(doubles * ("double" in text) + PRELUDE + text, launches, buffers, writer.gathered)


class _Writer:
    def __init__(self, windows: dict[Buffer, Allocate]) -> None:
        self.lines: list[str] = []
        self._windows = windows
        self._names = {buffer: f"b{number}" for number, buffer in enumerate(windows)}
        self._expressions = Expressions(self.lines, self._element)
        self.gathered = self._expressions.gathered

    def function(self, name: str, launch: Launch, buffers: Iterable[Allocate]) -> None:
        self._launch = launch
        self._windows |= launch.private
        parameters = [f"global {C_TYPES[w.buffer.dtype]} *{self._names[w.buffer]}" for w in buffers]
        self.lines.append(f"kernel void {name}({', '.join(parameters)}, global int *fault) {{")
        for space, windows in (("local ", launch.shared), ("", launch.private.values())):
            self.lines += (
                f"{space}{C_TYPES[w.buffer.dtype]} {self._names[w.buffer]}[{math.prod(w.extents)}];"
                for w in windows
            )
        self._body([launch.stmt], frozenset(), last=True)
        self.lines.append("}")

    def _body(self, body: Sequence[Stmt], threads: frozenset[LoopKind], last: bool) -> None:
        """`threads` are the axes bound around here, and `last` whether nothing follows."""
        for stmt in body:
            is_last = last and stmt is body[-1]
            if isinstance(stmt, For):
                self._loop(stmt, threads, is_last)
            elif isinstance(stmt, Block):
                self._block(stmt, threads)
            joins = isinstance(stmt, Block) or (isinstance(stmt, For) and stmt.kind in THREAD_AXES)
            if joins and not threads and not is_last and math.prod(self._launch.threads) > 1:
                self.lines.append("barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);")

    def _loop(self, loop: For, threads: frozenset[LoopKind], last: bool) -> None:
        name, extent = self._expressions.loop(loop.var), loop.var.extent
        if loop.kind in BLOCK_AXES:
            self.lines += ["{", f"int {name} = get_group_id({BLOCK_AXES.index(loop.kind)});"]
        elif loop.kind in THREAD_AXES:
            place = f"get_local_id({THREAD_AXES.index(loop.kind)})"
            self.lines += [f"if ({place} < {extent}) {{", f"int {name} = {place};"]
            threads |= {loop.kind}
        else:
            self.lines += ["#pragma unroll"] * (
                loop.kind in (LoopKind.UNROLLED, LoopKind.VECTORIZED)
            )
            self.lines.append(f"for (int {name} = 0; {name} < {extent}; {name}++) {{")
            last = last and extent == 1
        self._body(loop.body, threads, last)
        self.lines.append("}")

    def _block(self, block: Block, threads: frozenset[LoopKind]) -> None:
        # Along an axis that no loop around it is bound to, only the first thread runs a block.
        conditions = [
            f"get_local_id({number}) == 0"
            for number, axis in enumerate(THREAD_AXES)
            if axis not in threads and self._launch.threads[number] > 1
        ]
        conditions += self._expressions.conditions(block.guards)
        self.lines.append(f"if ({' && '.join(conditions)}) {{" if conditions else "{")
        value = self._expressions.value(block.value, {})
        self.lines += [f"{self._element(block.buffer, block.indices)} = {value};", "}"]

    def _element(self, buffer: Buffer, indices: Sequence[Index | str]) -> str:
        window, stride = self._windows[buffer], 1
        position, from_data = Index(), ""
        for index, origin, extent in reversed(
            list(zip(indices, window.origin, window.extents, strict=True))
        ):
            if extent > 1 and isinstance(index, str):
                from_data += f" + {stride} * {index}"
            elif extent > 1 and isinstance(index, Index):
                position += (index - origin) * stride
            stride *= extent
        return f"{self._names[buffer]}[{self._expressions.index(position)}{from_data}]"


def _indented(lines: Iterable[str]) -> str:
    text, depth = "", 0
    for line in lines:
        depth -= line == "}"
        text += f"{'  ' * depth}{line}\n"
        depth += line.endswith("{")
    return text
