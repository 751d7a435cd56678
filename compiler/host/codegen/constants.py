"""Running at compile time the nests that read only constants, such as those that pack weights."""

from dataclasses import replace

from tilewright.compiler.loops.evaluate import Arrays, run_statements
from tilewright.compiler.loops.expr import Buffer, Call, Expr, walk
from tilewright.compiler.loops.functions import FUNCTIONS
from tilewright.compiler.loops.kernel import Kernel
from tilewright.compiler.loops.stmt import Allocate, blocks

_MAX_GROWTH_BYTES = 1 << 16


def precompute(kernel: Kernel) -> tuple[Kernel, Arrays]:
    """The rest of the kernel, and the contents of every constant that it reads and is not given.
    An input that carries `data` is taken to hold just that."""
    allocated = {stmt.buffer for stmt in kernel.body if isinstance(stmt, Allocate)}
    known: Arrays = {}
    early = []
    for stmt in kernel.body:
        match blocks([stmt]):
            case [block] if block.buffer in allocated and not block.reduction:
                alone = sum(other.buffer is block.buffer for other in blocks(kernel.body)) == 1
                constant = all(b.data is not None or b in known for b in block.inputs)
                if (
                    alone
                    and constant
                    and _is_portable(block.value)
                    and _is_compact(block.buffer, block.inputs)
                ):
                    run_statements([stmt], known)
                    early.append(stmt)
    body = tuple(
        stmt
        for stmt in kernel.body
        if stmt not in early and not (isinstance(stmt, Allocate) and stmt.buffer in known)
    )
    read = (b for block in blocks(body) for b in block.inputs if b not in kernel.inputs)
    contents = {buffer: known.get(buffer, buffer.data) for buffer in read}
    return replace(kernel, body=body), {b: a for b, a in contents.items() if a is not None}


def _is_portable(value: Expr) -> bool:
    """Narrowing brings in functions that only the code generator knows."""
    return all(node.function in FUNCTIONS for node in walk(value) if isinstance(node, Call))


def _is_compact(result: Buffer, sources: tuple[Buffer, ...]) -> bool:
    """Widening and padding are worth storing; a large broadcast is not."""
    return result.size_bytes <= 16 * sum(b.size_bytes for b in sources) + _MAX_GROWTH_BYTES
