"""How an ATen operator is declared: a function of the emitter and the operator's first argument,
with the other arguments under the names that its schema gives them. An argument that the
function does not name is refused."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from tilewright.compiler.frontends.common.emitter import Emitter
from tilewright.compiler.graph.ir import Value

_H = TypeVar("_H", bound=Callable[..., Any])

HANDLERS: dict[str, Callable[..., Any]] = {}
"""By name, or by name and overload; outside ATen, a name starts with its namespace. One serves the
in-place form of its operator too."""

PT2E = "quantized_decomposed."
"""The one namespace that is read beside ATen's."""

VIEWS: set[str] = set()
"""The operators whose result may share memory with their first argument."""

Operand = Value | float


def handles(*names: str, view: bool = False) -> Callable[[_H], _H]:
    def register(handler: _H) -> _H:
        HANDLERS.update(dict.fromkeys(names, handler))
        VIEWS.update(names if view else ())
        return handler

    return register


def operator_name(target: str) -> str | None:
    """The key of the handler for a target such as `aten.add_.Tensor`, if there is one."""
    target = target.removeprefix("torch.ops.").removeprefix("aten.")
    namespace = PT2E if target.startswith(PT2E) else ""
    name, _, overload = target.removeprefix(namespace).partition(".")
    name = namespace + (name if name.endswith("__") else name.removesuffix("_"))
    return next((key for key in (f"{name}.{overload}", name) if key in HANDLERS), None)


def as_list(given: int | Sequence[int] | None, length: int = 1) -> list[int]:
    """ATen lets one number stand for all the entries of a list."""
    entries = [given] if isinstance(given, int) else list(given or ())
    return entries * length if len(entries) == 1 else entries


def promoted(emit: Emitter, *operands: Operand, floating: bool = False) -> list[Value]:
    """The operands in their common type. Within the highest kind (bool, integer, float), tensors
    with axes decide over those without, and those over Python's numbers."""

    def rank(operand: Operand) -> tuple[int, int, int, str]:
        if isinstance(operand, Value):
            dtype, weight = operand.dtype, 1 + bool(operand.shape)
        else:
            dtype, weight = {bool: "bool", int: "int64"}.get(type(operand), "float32"), 0
        return {"b": 0, "f": 2}.get(dtype[0], 1), weight, np.dtype(dtype).itemsize, dtype

    ranks = sorted(map(rank, operands))
    dtype = ranks[-1][-1]
    if dtype == "uint8" and (*ranks[-1][:-1], "int8") in ranks:  # neither holds the other
        dtype = "int16"
    dtype = "float32" if floating and "float" not in dtype else dtype
    return [emit.cast(emit.like(operand, dtype), dtype) for operand in operands]
