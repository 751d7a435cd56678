"""How an ONNX operator is declared: a function of the emitter and the node's inputs, whose
keyword-only parameters are the attributes that it understands."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from numpy.typing import NDArray

from tilewright.accel.errors import TilewrightError
from tilewright.compiler.frontends.common.emitter import WIDENED_NOTE, Emitter
from tilewright.compiler.frontends.onnx import files
from tilewright.compiler.graph.ir import Value

Handler = Callable[..., Value | Sequence[Value]]
_H = TypeVar("_H", bound=Handler)

HANDLERS: dict[str, Handler] = {}
"""By operator type, after its domain and a dot if that is not the standard one."""


class OnnxEmitter(Emitter):
    opset = 0
    output_count = 1
    """How many outputs the node being imported has."""

    def dtype(self, code: int) -> str:
        if code in files.HALF_TYPES:
            self.note(WIDENED_NOTE)
        return files.dtype_of(code)


def handles(*names: str) -> Callable[[_H], _H]:
    def register(handler: _H) -> _H:
        HANDLERS.update(dict.fromkeys(names, handler))
        return handler

    return register


class UnknownValueError(TilewrightError):
    def __init__(self, value: Value) -> None:
        super().__init__(f"'{value.name}' must be known at compile time, and depends on an input")
        self.value = value


def known(value: Value) -> NDArray[Any]:
    """The contents of an input that decides a shape or an attribute."""
    if value.data is None:
        raise UnknownValueError(value)
    return value.data


def integers(given: Value | Sequence[int] | None) -> list[int]:
    """A list that older opsets give as an attribute and newer ones as an input."""
    return [int(n) for n in (known(given).reshape(-1) if isinstance(given, Value) else given or ())]


def check_choice(attribute: str, value: object, choices: Sequence[object]) -> None:
    """The standard's checker knows an attribute's type, but not the values that it may have."""
    if value not in choices:
        listed = ", ".join(str(choice) for choice in choices if choice != "")
        raise TilewrightError(f"{attribute}={value} is not supported; it must be one of {listed}")


def refuse(**attributes: object) -> None:
    """Refuse those of the attributes that are set."""
    if chosen := [f"{name}={value}" for name, value in attributes.items() if value]:
        raise TilewrightError(f"{', '.join(chosen)} is not supported")
