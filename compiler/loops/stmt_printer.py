"""Statements as readable text."""

from collections import Counter
from collections.abc import Iterable, Iterator

from tilewright.compiler.loops.expr import GLOBAL, Buffer, Expr, walk
from tilewright.compiler.loops.printer import INFIX, REDUCTIONS, expr_text
from tilewright.compiler.loops.stmt import Allocate, Block, For, LoopKind, Stmt


def declaration(buffer: Buffer) -> str:
    scope = "" if buffer.scope == GLOBAL else f" @{buffer.scope}"
    strides = "" if buffer.strides is None else f" strides {list(buffer.strides)}"
    return f"{buffer.name}: {buffer.dtype}{list(buffer.shape)}{strides}{scope}"


def statement_lines(body: Iterable[Stmt], indent: str) -> Iterator[str]:
    for stmt in body:
        match stmt:
            case For():
                yield from _loop_lines(stmt, indent)
            case Allocate():
                text = f"{indent}allocate {declaration(stmt.buffer)}"
                if stmt.extents != stmt.buffer.shape:
                    text += f" window {list(stmt.extents)} at [{', '.join(map(str, stmt.origin))}]"
                yield text + (f" slots={stmt.slots}" if stmt.slots > 1 else "")
            case Block():
                yield from _block_lines(stmt, indent)


def _loop_lines(loop: For, indent: str) -> Iterator[str]:
    """Plain loops that nest directly share a line."""
    if loop.call:
        yield f"{indent}tensorize {loop.call.intrinsic.name}:"
        indent += "  "
    loops = [loop]
    while loop.kind == LoopKind.SERIAL and len(loops[-1].body) == 1:
        inner = loops[-1].body[0]
        if not isinstance(inner, For) or inner.kind != LoopKind.SERIAL or inner.call:
            break
        loops.append(inner)
    kind = "" if loop.kind == LoopKind.SERIAL else f"{loop.kind} "
    yield f"{indent}{kind}for {', '.join(f'{s.var} < {s.var.extent}' for s in loops)}:"
    yield from statement_lines(loops[-1].body, indent + "  ")


def _block_lines(block: Block, indent: str) -> Iterator[str]:
    if block.guards:
        yield f"{indent}if {' and '.join(map(str, block.guards))}:"
        indent += "  "
    # Naming shared subexpressions keeps the text as small as the expression.
    uses = Counter(child for node in walk(block.value) for child in node.children)
    names: dict[Expr, str] = {}

    def define(node: Expr) -> Iterator[str]:
        for child in node.children:
            if child not in names:
                yield from define(child)
        if uses[node] > 1 and node.children:
            names[node] = f"t{len(names)}"
            yield f"{indent}{names[node]} = {expr_text(node, names)}"

    yield from define(block.value)
    target = f"{block.buffer.name}[{', '.join(map(str, block.indices))}]"
    fold = block.reduction if block.resumes else None
    assign = f"{INFIX.get(fold.reducer) or REDUCTIONS[fold.reducer]}=" if fold else "="
    yield f"{indent}{target} {assign} {expr_text(block.value, names)}"
