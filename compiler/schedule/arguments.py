"""Pointing a kernel, scheduled or not, at other buffers and constants of the same types."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from tilewright.compiler.loops.evaluate import Arrays, run_statements
from tilewright.compiler.loops.expr import Buffer, Const, Expr, Gather, Load, rewrite, walk
from tilewright.compiler.loops.kernel import Kernel
from tilewright.compiler.loops.names import Names
from tilewright.compiler.loops.parts import constant_nests
from tilewright.compiler.loops.stmt import Allocate, Block, For, Stmt, blocks, transform
from tilewright.compiler.schedule.steps.intrinsics import tensorize


def substituted(
    kernel: Kernel, buffers: Mapping[Buffer, Buffer], constants: Mapping[Expr, Expr] | None = None
) -> Kernel:
    """Calls of intrinsics whose blocks change are matched again."""
    leaves = constants or {}
    stale: list[For] = []

    def in_expression(node: Expr) -> Expr:
        if isinstance(node, Load | Gather) and node.buffer in buffers:
            return replace(node, buffer=buffers[node.buffer])
        return leaves.get(node, node)

    def rule(stmt: Stmt) -> tuple[Stmt]:
        if isinstance(stmt, For) and stmt.call and not changed.isdisjoint(blocks([stmt])):
            stale.append(stmt)
        if isinstance(stmt, Allocate) and stmt.buffer in buffers:
            return (replace(stmt, buffer=buffers[stmt.buffer]),)
        if isinstance(stmt, Block):
            value = rewrite(stmt.value, in_expression)
            if value is not stmt.value or stmt.buffer in buffers:
                stmt = replace(stmt, buffer=buffers.get(stmt.buffer, stmt.buffer), value=value)
                changed.add(stmt)
        return (stmt,)

    changed: set[Block] = set()
    inputs = tuple(buffers.get(buffer, buffer) for buffer in kernel.inputs)
    outputs = tuple(buffers.get(buffer, buffer) for buffer in kernel.outputs)
    kernel = replace(kernel, inputs=inputs, outputs=outputs, body=transform(kernel.body, rule))
    for loop in stale:
        assert loop.call is not None
        kernel = tensorize(kernel, loop.var, loop.call.intrinsic, loop.call.loops)
    return kernel


def with_inputs(kernel: Kernel, inputs: Sequence[Buffer]) -> Kernel:
    pairs = zip(kernel.inputs, inputs, strict=True)
    return substituted(kernel, {old: new for old, new in pairs if old is not new})


def with_constants_of(scheduled: Kernel, original: Kernel, twin: Kernel) -> Kernel:
    """What scheduling `twin` would give, if it differs from `original` only in its constants and
    `scheduled` is what became of `original`."""
    if twin is original:
        return scheduled
    inputs = zip(original.inputs, twin.inputs, strict=True)
    buffers = {old: new for old, new in inputs if old.data is not None}
    numbers = zip(_numbers(original), _numbers(twin), strict=True)
    constants: dict[Expr, Expr] = {old: new for old, new in numbers if old.value != new.value}
    return replace(substituted(scheduled, buffers, constants), name=twin.name)


def with_unique_names(kernel: Kernel) -> Kernel:
    """So that steps can refer to its arguments by name."""
    names, renamed = Names(), {}
    for buffer in (*kernel.inputs, *kernel.outputs):
        if (name := names.fresh(buffer.name)) != buffer.name:
            renamed[buffer] = replace(buffer, name=name)
    return substituted(kernel, renamed) if renamed else kernel


def with_constants_folded(kernel: Kernel) -> Kernel:
    """Its nests that read only constants are run, and their results become constants."""
    nests = constant_nests(kernel)
    if not nests:
        return kernel
    arrays: Arrays = {}
    run_statements(nests, arrays)
    body = tuple(
        stmt
        for stmt in kernel.body
        if stmt not in nests and not (isinstance(stmt, Allocate) and stmt.buffer in arrays)
    )
    folded = {buffer: replace(buffer, data=data) for buffer, data in arrays.items()}
    return substituted(replace(kernel, body=body), folded)


def _numbers(kernel: Kernel) -> list[Const]:
    nodes = (node for block in blocks(kernel.body) for node in walk(block.value))
    return [node for node in nodes if isinstance(node, Const)]
