"""Expressions as readable text."""

from tilewright.compiler.loops.expr import (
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
)

INFIX = {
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
REDUCTIONS = {"add": "sum", "multiply": "product", "maximum": "max", "minimum": "min"}


def expr_text(expr: Expr, names: dict[Expr, str] | None = None) -> str:
    def show(node: Expr, nested: bool = False) -> str:
        if names and node in names and node is not expr:
            return names[node]
        match node:
            case Const():
                return f"{node.value:g}" if isinstance(node.value, float) else str(node.value)
            case Scalar():
                return node.name
            case IndexValue():
                text = str(node.index)
                return f"({text})" if nested and " " in text else text
            case Load() | Gather():
                indices = (show(i) if isinstance(i, Expr) else str(i) for i in node.indices)
                return f"{node.buffer.name}[{', '.join(indices)}]"
            case Cast():
                return f"{node.dtype}({show(node.value)})"
            case Reduce():
                axes = ", ".join(map(str, node.axes))
                return f"{REDUCTIONS[node.reducer]}({show(node.term)} over {axes})"
            case Guarded():
                guards = " and ".join(map(str, node.guards))
                text = f"{show(node.value, True)} if {guards} else {show(node.otherwise, True)}"
            case Call(function, (left, right)) if function in INFIX:
                text = f"{show(left, True)} {INFIX[function]} {show(right, True)}"
            case _:
                assert isinstance(node, Call)
                return f"{node.function}({', '.join(map(show, node.arguments))})"
        return f"({text})" if nested else text

    return show(expr)
