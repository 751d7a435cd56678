"""A kernel as release 0.1 printed it. That release filed its tuning records under a hash of this
text, so not a character of it may change. It shares nothing with the printer, which is free to."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping

from tilewright.compiler.loops.expr import (
    Buffer,
    Call,
    Cast,
    Const,
    Expr,
    Gather,
    Guarded,
    IndexValue,
    Load,
    Reduce,
    Scalar,
    walk,
)
from tilewright.compiler.loops.index import Atom, Guard, Index, Var
from tilewright.compiler.loops.kernel import Kernel
from tilewright.compiler.loops.stmt import Allocate, Block, For, LoopKind, Stmt

_INFIX = {
    "add": "+",
    "subtract": "-",
    "multiply": "*",
    "divide": "/",
    "shift_left": "<<",
    "shift_right": ">>",
    "and": "&",
    "or": "|",
    "xor": "^",
    "less": "<",
    "less_equal": "<=",
    "equal": "==",
}
_REDUCTIONS = {"add": "sum", "multiply": "product", "maximum": "max", "minimum": "min"}


def kernel_text(kernel: Kernel) -> str:
    inputs = ", ".join(map(_declaration, kernel.inputs))
    outputs = ", ".join(map(_declaration, kernel.outputs))
    return "\n".join([f"kernel {kernel.name}({inputs}) -> {outputs}:", *_lines(kernel.body, "  ")])


def expr_text(expr: Expr, names: Mapping[Expr, str] | None = None) -> str:
    """Subexpressions that are in `names` are shown by their names."""

    def show(node: Expr, nested: bool = False) -> str:
        if names and node in names and node is not expr:
            return names[node]
        match node:
            case Const():
                return f"{node.value:g}" if isinstance(node.value, float) else str(node.value)
            case Scalar():
                return node.name
            case IndexValue():
                text = _index_text(node.index)
                return f"({text})" if nested and " " in text else text
            case Load() | Gather():
                indices = (show(i) if isinstance(i, Expr) else _index_text(i) for i in node.indices)
                return f"{node.buffer.name}[{', '.join(indices)}]"
            case Cast():
                return f"{node.dtype}({show(node.value)})"
            case Reduce():
                axes = ", ".join(axis.name for axis in node.axes)
                return f"{_REDUCTIONS[node.reducer]}({show(node.term)} over {axes})"
            case Guarded():
                guards = _guards_text(node.guards)
                text = f"{show(node.value, True)} if {guards} else {show(node.otherwise, True)}"
            case Call(function, (left, right)) if function in _INFIX:
                text = f"{show(left, True)} {_INFIX[function]} {show(right, True)}"
            case _:
                assert isinstance(node, Call)
                return f"{node.function}({', '.join(map(show, node.arguments))})"
        return f"({text})" if nested else text

    return show(expr)


def _index_text(index: Index) -> str:
    text = ""
    for atom, factor in index.terms:
        shown = _atom_text(atom)
        if abs(factor) != 1:
            shown = f"{abs(factor)}*{shown if isinstance(atom, Var) else f'({shown})'}"
        text += f" {'+' if factor > 0 else '-'} {shown}"
    if index.constant or not text:
        text += f" {'-' if index.constant < 0 else '+'} {abs(index.constant)}"
    return text[3:] if text[1] == "+" else f"-{text[3:]}"


def _atom_text(atom: Atom) -> str:
    if isinstance(atom, Var):
        return atom.name
    inner = _index_text(atom.index)
    dividend = inner if atom.index.as_var() else f"({inner})"
    return f"{dividend} {'%' if atom.is_remainder else '//'} {atom.base}"


def _guards_text(guards: Iterable[Guard]) -> str:
    conditions = []
    for position, limit in guards:
        low, high = position.bounds
        lower = "" if low >= 0 else "0 <= "
        upper = f" < {limit}" if low >= 0 or high >= limit else ""
        conditions.append(f"{lower}{_index_text(position)}{upper}")
    return " and ".join(conditions)


def _declaration(buffer: Buffer) -> str:
    scope = "" if buffer.scope == "global" else f" @{buffer.scope}"
    return f"{buffer.name}: {buffer.dtype}{list(buffer.shape)}{scope}"


def _lines(body: Iterable[Stmt], indent: str) -> Iterator[str]:
    for stmt in body:
        match stmt:
            case For():
                yield from _loop_lines(stmt, indent)
            case Allocate():
                text = f"{indent}allocate {_declaration(stmt.buffer)}"
                if stmt.extents != stmt.buffer.shape:
                    origin = ", ".join(map(_index_text, stmt.origin))
                    text += f" window {list(stmt.extents)} at [{origin}]"
                yield text + (f" slots={stmt.slots}" if stmt.slots > 1 else "")
            case Block():
                yield from _block_lines(stmt, indent)


def _loop_lines(loop: For, indent: str) -> Iterator[str]:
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
    yield f"{indent}{kind}for {', '.join(f'{s.var.name} < {s.var.extent}' for s in loops)}:"
    yield from _lines(loops[-1].body, indent + "  ")


def _block_lines(block: Block, indent: str) -> Iterator[str]:
    if block.guards:
        yield f"{indent}if {_guards_text(block.guards)}:"
        indent += "  "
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
    target = f"{block.buffer.name}[{', '.join(map(_index_text, block.indices))}]"
    fold = block.reduction if block.resumes else None
    assign = f"{_INFIX.get(fold.reducer) or _REDUCTIONS[fold.reducer]}=" if fold else "="
    yield f"{indent}{target} {assign} {expr_text(block.value, names)}"
