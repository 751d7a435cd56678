"""The arithmetic on sizes that a .pt2 file holds: as nodes, as SymPy's text and as Python's text.

The text is parsed and never run. Only numbers, sizes and the functions listed here have a value.
"""

import ast
import math
import operator
import warnings
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

_MAX_EXPONENT = 64
"""No size needs more, and a few nested powers would take for ever."""


class FormulaError(Exception):
    """The text has a part that has no value here."""


def _power(base: float, exponent: float) -> Any:
    if abs(exponent) > _MAX_EXPONENT or abs(base) > 2**_MAX_EXPONENT:
        raise OverflowError("a power of sizes is too large")
    return base**exponent


FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{
        f"_operator.{name}": getattr(operator, name)
        for name in ("add", "sub", "mul", "floordiv", "truediv", "mod", "neg", "pos")
    },
    **{
        f"_operator.{name}": getattr(operator, name)
        for name in ("eq", "ne", "le", "lt", "ge", "gt", "and_", "or_")
    },
    "_operator.pow": _power,
    "math.ceil": math.ceil, "math.floor": math.floor, "math.trunc": math.trunc,
    "torch.sym_float": float, "torch.sym_int": int, "torch.sym_max": max, "torch.sym_min": min,
    "torch.sym_not": operator.not_, "torch._sym_sqrt": math.sqrt,
    "abs": abs, "max": max, "min": min, "round": round,
    # SymPy's names
    "Add": lambda *terms: sum(terms), "Mul": lambda *factors: math.prod(factors), "Pow": _power,
    "FloorDiv": operator.floordiv, "Mod": operator.mod, "PythonMod": operator.mod,
    "Integer": int, "Max": max, "Min": min,
}  # fmt: skip

_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul, ast.Pow: _power,
    ast.Div: operator.truediv, ast.FloorDiv: operator.floordiv, ast.Mod: operator.mod,
    ast.USub: operator.neg, ast.Not: operator.not_, ast.Eq: operator.eq, ast.NotEq: operator.ne,
    ast.Lt: operator.lt, ast.LtE: operator.le, ast.Gt: operator.gt, ast.GtE: operator.ge,
}  # fmt: skip


def symbols_of(text: str) -> list[str]:
    """The symbols of SymPy's text, such as `Mul(Integer(2), Symbol('s0', integer=True))`."""
    found = []
    for node in ast.walk(_parse(text)):
        match node:
            case ast.Call(ast.Name("Symbol"), [ast.Constant(str(name))]):
                found.append(name)
    return list(dict.fromkeys(found))


def value_of(text: str, sizes: Mapping[str, int]) -> Any:
    """`sizes` has the symbols, and dimensions as a guard spells them: `L['x'].size()[0]`."""
    return _value(_parse(text), sizes)


def _parse(text: str) -> ast.expr:
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(text, mode="eval").body
    except (SyntaxError, MemoryError):  # the parser raises the second for deep nesting
        raise FormulaError(text) from None


def _value(node: ast.expr, sizes: Mapping[str, int]) -> Any:
    value = partial(_value, sizes=sizes)
    match node:
        case ast.Constant(int(number) | float(number)):
            return number
        case ast.Call(ast.Name("Symbol"), [ast.Constant(str(name))]) if name in sizes:
            return sizes[name]
        case ast.Subscript() if ast.unparse(node) in sizes:
            return sizes[ast.unparse(node)]
        case ast.Call(function, arguments, []) if ast.unparse(function) in FUNCTIONS:
            return FUNCTIONS[ast.unparse(function)](*map(value, arguments))
        case ast.UnaryOp(op, operand) if type(op) in _OPERATORS:
            return _OPERATORS[type(op)](value(operand))
        case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]) if (
            type(op) in _OPERATORS
        ):
            return _OPERATORS[type(op)](value(left), value(right))
        case ast.BoolOp(op, operands):
            return (all if isinstance(op, ast.And) else any)(map(value, operands))
        case ast.IfExp(condition, then, otherwise):
            return value(then if value(condition) else otherwise)
    raise FormulaError(ast.unparse(node))
