"""Cutting a kernel between its outermost nests."""

from collections.abc import Sequence

from tilewright.compiler.loops.expr import GLOBAL, Buffer
from tilewright.compiler.loops.kernel import Kernel
from tilewright.compiler.loops.stmt import Allocate, Block, For, Stmt, blocks, statements


def nests_of(kernel: Kernel) -> list[Stmt]:
    return [stmt for stmt in kernel.body if not isinstance(stmt, Allocate)]


def part_of(kernel: Kernel, nests: Sequence[Stmt]) -> Kernel:
    """Some of a kernel's nests as a kernel. Its inputs are what they read and do not write, and
    its outputs are what they leave in ordinary memory."""
    listed = statements(nests)
    inner = {stmt.buffer for stmt, _ in listed if isinstance(stmt, Allocate)}
    found = [stmt for stmt, _ in listed if isinstance(stmt, Block)]
    written = dict.fromkeys(block.buffer for block in found)
    inputs = dict.fromkeys(b for block in found for b in block.inputs if b not in written)
    outputs = tuple(b for b in written if b.scope == GLOBAL and b not in inner)
    held = [
        stmt
        for stmt in kernel.body
        if isinstance(stmt, Allocate) and stmt.buffer in written and stmt.buffer not in outputs
    ]
    return Kernel(kernel.name, tuple(inputs), outputs, (*held, *nests))


def constant_nests(kernel: Kernel) -> list[Stmt]:
    """The nests that can run at compile time: plain ones that depend on constants alone, and whose
    results no other nest adds to."""
    touched = {nest: _touched(nest) for nest in nests_of(kernel)}
    varying = {buffer for buffer in kernel.inputs if buffer.data is None} | set(kernel.outputs)
    constant = [nest for nest in touched if not _uses_hardware(nest, touched[nest])]
    while True:
        others = [nest for nest in touched if nest not in constant]
        varying |= {block.buffer for block in blocks(others)}
        kept = [nest for nest in constant if varying.isdisjoint(touched[nest])]
        if kept == constant:
            return kept
        constant = kept


def _touched(nest: Stmt) -> set[Buffer]:
    return {buffer for block in blocks([nest]) for buffer in (block.buffer, *block.inputs)}


def _uses_hardware(nest: Stmt, touched: set[Buffer]) -> bool:
    has_calls = any(isinstance(stmt, For) and stmt.call for stmt, _ in statements([nest]))
    return has_calls or any(buffer.scope != GLOBAL for buffer in touched)
