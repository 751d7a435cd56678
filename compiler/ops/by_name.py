"""Making an operator from the name that the printed graph gives it."""

from dataclasses import fields
from typing import Any

from tilewright.accel.errors import TilewrightError, did_you_mean
from tilewright.compiler.graph.fused import Fused
from tilewright.compiler.graph.operator import Operator, registered_operators
from tilewright.compiler.ops.elementwise import BINARY, UNARY, Binary, Clip, Unary
from tilewright.compiler.ops.reductions import CumulativeSum
from tilewright.compiler.ops.selection import TopK


def op(name: str, **attributes: Any) -> Operator:
    """A registered operator, such as `op("exp")`, `op("matmul")` or `op("clip", low=0, high=6)`.
    Attributes that are groups, such as a convolution's `window`, are given as dicts."""
    from pydantic import TypeAdapter, ValidationError

    implied: dict[str, tuple[type[Operator], dict[str, Any]]] = {
        **{function: (Unary, {"function": function}) for function in UNARY},
        **{function: (Binary, {"function": function}) for function in BINARY},
        "relu": (Clip, {"low": 0}),
        "cumsum": (CumulativeSum, {"axis": -1}),
        "topk": (TopK, {}),
        **{known: (cls, {}) for known, cls in registered_operators().items() if cls is not Fused},
    }
    if name not in implied:
        raise TilewrightError(f"unknown operator '{name}'.{did_you_mean(name, implied)}")
    cls, given = implied[name]
    try:
        made: Operator = TypeAdapter(cls).validate_python(given | attributes)
    except ValidationError as error:
        first = error.errors()[0]
        where = ".".join(map(str, first["loc"]))
        raise TilewrightError(f"{name}: the attribute '{where}': {first['msg']}") from None
    _check_names(name, made, attributes)
    return made


def _check_names(name: str, made: Any, attributes: dict[str, Any]) -> None:
    known = [field.name for field in fields(made)]
    for key, value in attributes.items():
        if key not in known:
            raise TilewrightError(f"{name} has no attribute '{key}'.{did_you_mean(key, known)}")
        if isinstance(value, dict):
            _check_names(f"the {key} of {name}", getattr(made, key), value)
