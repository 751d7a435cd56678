"""Code for statements and whole kernels.

A kernel becomes `i32 kernel(inputs..., outputs..., constants..., workspace, pool)`, all pointers.
It returns 0, or the number of the fault that it met. `pool` starts with a pointer to
`void run(pool, task, closure, iterations)`, which calls `task(closure, begin, end, worker)`.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilewright.accel.errors import TilewrightError
from tilewright.compiler.host.codegen.bounds import clamp_reads
from tilewright.compiler.host.codegen.builder import INDEX, POINTER, Function, Imports, Value
from tilewright.compiler.host.codegen.constants import precompute
from tilewright.compiler.host.codegen.expressions import Expressions
from tilewright.compiler.host.codegen.frames import Array, Frame
from tilewright.compiler.host.codegen.intrinsic_calls import emit_call
from tilewright.compiler.host.codegen.narrowing import narrow
from tilewright.compiler.host.codegen.scans import emit_sampling, emit_scan
from tilewright.compiler.host.codegen.scope import Scope, Storage, stored_dtype
from tilewright.compiler.host.codegen.sorting import emit_sorting
from tilewright.compiler.host.codegen.suppression import emit_suppression
from tilewright.compiler.host.codegen.tails import has_short_end, live_extent
from tilewright.compiler.loops.algorithms import Algorithm, Sampling, Scan, Sorting, Suppression
from tilewright.compiler.loops.expr import walk
from tilewright.compiler.loops.index import IndexLike, Var
from tilewright.compiler.loops.kernel import Kernel
from tilewright.compiler.loops.lower_reductions import lower_reductions
from tilewright.compiler.loops.stmt import (
    Allocate,
    Block,
    For,
    LoopKind,
    Stmt,
    blocks,
    perfect_nest,
    statements,
)

NAME = "@$kernel"
"""Stands for a kernel's symbol in its text, so that equal kernels have equal texts."""

ALIGNMENT_BYTES = 64
_MAX_STACK_ARRAY_BYTES = 4096
_MAX_UNROLLED_VECTORS = 4
_CHEAP_EXPRESSION_NODES = 12
_MAX_COPIES_OF_A_BLOCK = 256


@dataclass(frozen=True)
class KernelCode:
    text: str
    imports: Imports
    constants: tuple[NDArray[Any], ...]
    uses_argument: tuple[bool, ...]
    """For each input and output. Weights that were packed are no longer read."""
    workspace_bytes: int
    faults: tuple[str, ...]
    is_parallel: bool


def emit_kernel(kernel: Kernel, vector_lanes: int, threads: int = 1) -> KernelCode:
    if kernel.external and not kernel.body:
        raise TilewrightError(f"'{kernel.name}' is an external function, with no code to compile")
    if kernel.algorithm:
        return _emit_algorithm(kernel, kernel.algorithm, vector_lanes)
    return _Emitter(vector_lanes, threads).kernel(kernel)


def _emit_algorithm(kernel: Kernel, algorithm: Algorithm, vector_lanes: int) -> KernelCode:
    function = Function(Imports())
    buffers = (*kernel.inputs, *kernel.outputs)
    arrays = tuple(Array(function.fresh(POINTER), stored_dtype(b.dtype)) for b in buffers)
    arena = _Arena(function.fresh(POINTER))
    frame = Frame(function, arrays, vector_lanes, arena.take)
    match algorithm:
        case Sorting():
            emit_sorting(algorithm, frame)
        case Scan():
            emit_scan(algorithm, frame)
        case Sampling():
            emit_sampling(algorithm, frame)
        case Suppression():
            emit_suppression(algorithm, frame)
    function.emit("ret i32 0")
    pointers = [*(array.start for array in arrays), arena.base]
    return KernelCode(
        _definition(function, pointers, pool=function.fresh(POINTER)),
        function.imports,
        constants=(),
        uses_argument=(True,) * len(buffers),
        workspace_bytes=arena.peak_bytes,
        faults=(),
        is_parallel=False,
    )


def _definition(function: Function, pointers: Iterable[Value], pool: Value) -> str:
    parameters = ", ".join([*map(_unaliased, pointers), str(pool)])
    return function.text(f"define i32 {NAME}({parameters}) noinline nounwind")


def aligned(size_bytes: int) -> int:
    return -(-size_bytes // ALIGNMENT_BYTES) * ALIGNMENT_BYTES


@dataclass
class _Arena:
    """Scratch memory that is too large for the stack, handed out and returned in stack order."""

    base: Value
    used_bytes: int = 0
    peak_bytes: int = 0

    def take(self, size_bytes: int) -> Value:
        pointer = self.base.function.offset(self.base, "int8", self.used_bytes)
        self.used_bytes += aligned(size_bytes)
        self.peak_bytes = max(self.peak_bytes, self.used_bytes)
        return pointer


class _Emitter:
    _arena: _Arena
    _pool: Value | None

    def __init__(self, vector_lanes: int, threads: int) -> None:
        self._vector_lanes, self._threads = vector_lanes, threads
        self._imports = Imports()
        self._faults: list[str] = []
        self._tasks: list[str] = []
        self._copies = 1

    def kernel(self, kernel: Kernel) -> KernelCode:
        given = (*kernel.inputs, *kernel.outputs)
        kernel, constants = precompute(clamp_reads(narrow(kernel)))
        function = Function(self._imports)
        pointers = [function.fresh(POINTER) for _ in (*given, *constants)]
        buffers = {
            buffer: Storage(pointer, Allocate.whole(buffer))
            for buffer, pointer in zip((*given, *constants), pointers, strict=True)
        }
        workspace, pool = function.fresh(POINTER), function.fresh(POINTER)
        self._arena, self._pool = _Arena(workspace), pool if self._threads > 1 else None
        status = function.stack_array("int32", 1, 4)
        function.emit(f"store i32 0, {status}")
        self._body(lower_reductions(kernel.body), Scope(function, status, buffers))
        function.emit(f"ret {function.assign(f'load i32, {status}', 'int32')}")
        text = _definition(function, (*pointers, workspace), pool)
        used = {b for block in blocks(kernel.body) for b in (block.buffer, *block.inputs)}
        return KernelCode(
            "\n".join([text, *self._tasks]),
            self._imports,
            tuple(np.asarray(data, buffer.dtype) for buffer, data in constants.items()),
            tuple(buffer in used for buffer in given),
            self._arena.peak_bytes,
            tuple(self._faults),
            bool(self._tasks),
        )

    def _body(self, body: Iterable[Stmt], scope: Scope) -> None:
        used_bytes = self._arena.used_bytes
        for stmt in body:
            match stmt:
                case Allocate():
                    scope = self._allocate(stmt, scope)
                case Block():
                    self._block(stmt, scope)
                case For():
                    self._loop(stmt, scope)
        self._arena.used_bytes = used_bytes

    def _allocate(self, window: Allocate, scope: Scope) -> Scope:
        if window.size_bytes * scope.lanes > _MAX_STACK_ARRAY_BYTES:
            pointer = self._arena.take(window.size_bytes * scope.lanes)
        else:
            dtype, count = stored_dtype(window.buffer.dtype), math.prod(window.extents)
            pointer = scope.function.stack_array(dtype, count * scope.lanes, ALIGNMENT_BYTES)
        storage = Storage(pointer, window, per_lane=scope.lanes > 1)
        return replace(scope, buffers={**scope.buffers, window.buffer: storage})

    def _block(self, block: Block, scope: Scope) -> None:
        branch, mask = scope.conditions(block.guards)
        with scope.function.when(branch):
            scope = scope.masked(mask)
            value = Expressions(scope, self._faults).value(block.value)
            scope.store(block.buffer, block.indices, value)

    def _loop(self, loop: For, scope: Scope) -> None:
        if loop.call:
            emit_call(loop, scope, self._body)
            return
        extent = live_extent(loop, scope)
        if extent <= 1 or (
            loop.kind == LoopKind.UNROLLED and self._copies * extent <= _MAX_COPIES_OF_A_BLOCK
        ):
            copies, self._copies = self._copies, self._copies * extent
            for step in range(extent):
                self._body(loop.body, scope.rewriting(loop.var, step))
            self._copies = copies
        elif loop.kind == LoopKind.VECTORIZED and self._can_vectorize(loop):
            self._vector_loop(loop, extent, scope)
        elif loop.kind == LoopKind.PARALLEL and self._pool is not None and scope.lane is None:
            self._parallel_loop(loop, scope, self._pool)
        else:
            with scope.function.loop(0, extent) as counter:
                self._iteration(loop, extent, counter, scope, partial(self._body, loop.body))

    def _iteration(
        self, loop: For, extent: int, counter: Value, scope: Scope, body: Callable[[Scope], None]
    ) -> None:
        def counted(extent: int) -> None:
            var = Var(loop.var.name, extent)
            body(scope.counting(var, counter).rewriting(loop.var, var))

        if (
            extent > 1
            and self._copies < _MAX_COPIES_OF_A_BLOCK
            and has_short_end(loop, extent, scope)
        ):
            self._copies *= 2
            scope.function.branch(
                counter < extent - 1,
                lambda: counted(extent - 1),
                lambda: body(scope.rewriting(loop.var, extent - 1)),
            )
            self._copies //= 2
        else:
            counted(extent)

    def _can_vectorize(self, loop: For) -> bool:
        """Of nested vector loops, the innermost gets the lanes."""
        return self._vector_lanes > 1 and not any(
            inner.call or (inner.kind == LoopKind.VECTORIZED and inner.var.extent > 1)
            for inner, _ in statements(loop.body)
            if isinstance(inner, For)
        )

    def _vector_loop(self, loop: For, extent: int, scope: Scope) -> None:
        """Whole vectors, then a narrower one for what is left."""

        def vector(scope: Scope, start: IndexLike, lanes: int) -> None:
            lane = Var("lane", lanes)
            inner = scope.rewriting(loop.var, lane + start)
            self._body(loop.body, replace(inner, lane=lane) if lanes > 1 else inner)

        width = self._vector_lanes
        whole, rest = divmod(extent, width)
        # Short innermost loops are written out, so that accumulators can stay in registers.
        if whole <= 1 or (whole <= _MAX_UNROLLED_VECTORS and _is_cheap(loop)):
            for step in range(whole):
                vector(scope, step * width, width)
        else:
            counted = Var("vector", whole)
            with scope.function.loop(0, whole) as counter:
                vector(scope.counting(counted, counter), counted * width, width)
        if rest:
            vector(scope, whole * width, rest)

    def _collapsed(self, loops: list[For], position: Value, scope: Scope) -> None:
        """One iteration of several directly nested loops, by its position among them all."""
        loop, *inner = loops
        counter = position.binary("udiv", math.prod(each.var.extent for each in inner))
        counter = counter.binary("urem", loop.var.extent)
        body = (
            partial(self._collapsed, inner, position) if inner else partial(self._body, loop.body)
        )
        if (extent := live_extent(loop, scope)) > 0:
            with scope.function.when(counter < extent if extent < loop.var.extent else None):
                self._iteration(loop, extent, counter, scope, body)

    def _parallel_loop(self, loop: For, scope: Scope, pool: Value) -> None:
        outer, arena = scope.function, self._arena
        captured = [
            scope.status,
            *(storage.pointer for storage in scope.buffers.values()),
            *scope.counters.values(),
        ]
        task = Function(self._imports)
        passed = {value: task.fresh(value.dtype) for value in captured}
        begin, end, private = task.fresh(INDEX), task.fresh(INDEX), task.fresh(POINTER)
        inner = replace(
            scope,
            function=task,
            status=passed[scope.status],
            buffers={b: s._replace(pointer=passed[s.pointer]) for b, s in scope.buffers.items()},
            counters={var: passed[value] for var, value in scope.counters.items()},
        )
        self._arena, self._pool = _Arena(private), None
        loops = list(itertools.takewhile(_is_shared_out, perfect_nest(loop)[0]))
        iterations = math.prod(each.var.extent for each in loops)
        with task.loop(begin, end) as position:
            self._collapsed(loops, position, inner)
        task.emit("ret void")
        private_bytes = self._arena.peak_bytes
        self._arena, self._pool = arena, pool

        name = f"{NAME}.task{len(self._tasks)}"
        parameters = ", ".join(map(_unaliased, (*passed.values(), private, begin, end)))
        captured.append(arena.take(private_bytes * self._threads))
        self._tasks.append(
            task.text(f"define internal void {name}.body({parameters}) nounwind")
            + self._task_entry(name, captured, private_bytes)
        )
        arena.used_bytes -= private_bytes * self._threads
        closure = outer.stack_array(INDEX, len(captured), 8)
        for slot, value in enumerate(captured):
            outer.emit(f"store {value}, {outer.offset(closure, INDEX, slot)}")
        run = outer.assign(f"load ptr, {pool}", POINTER)
        outer.emit(f"call void {run.text}({pool}, ptr {name}, {closure}, i64 {iterations})")

    def _task_entry(self, name: str, captured: list[Value], private_bytes: int) -> str:
        """Unpacks the closure, whose last slot is the scratch memory of all the workers."""
        entry = Function(self._imports)
        closure = entry.fresh(POINTER)
        begin, end, worker = (entry.fresh(INDEX) for _ in range(3))
        *values, scratch = (
            entry.assign(f"load {value.type}, {entry.offset(closure, INDEX, slot)}", value.dtype)
            for slot, value in enumerate(captured)
        )
        private = entry.offset(scratch, "int8", worker * private_bytes)
        entry.emit(f"call void {name}.body({', '.join(map(str, (*values, private, begin, end)))})")
        entry.emit("ret void")
        return entry.text(f"define internal void {name}({closure}, {begin}, {end}, {worker})")


def _is_shared_out(loop: For) -> bool:
    """Parallel loops that nest directly are one range of iterations to the threads."""
    return not loop.call and (loop.kind == LoopKind.PARALLEL or loop.var.extent == 1)


def _is_cheap(loop: For) -> bool:
    match loop.body:
        case (Block(value=value),):
            return sum(1 for _ in walk(value)) <= _CHEAP_EXPRESSION_NODES
    return False


def _unaliased(parameter: Value) -> str:
    return f"ptr noalias {parameter.text}" if parameter.dtype == POINTER else str(parameter)
