"""What a graph operator is: attributes, and a computation written as a tensor expression."""

from __future__ import annotations

import threading
from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum
from typing import TYPE_CHECKING, ClassVar, Self, TypeVar, dataclass_transform

from tilewright.accel.errors import TilewrightError
from tilewright.compiler.loops import te
from tilewright.compiler.loops.algorithms import Algorithm
from tilewright.compiler.loops.kernel import Kernel
from tilewright.compiler.loops.te import Tensor


class OpKind(IntEnum):
    """How an operator's output elements depend on its inputs, which decides what it fuses with."""

    VIEW = 0  # the same bytes under another shape; it costs nothing
    ELEMENTWISE = 1
    BROADCAST = 2
    INJECTIVE = 3
    REDUCTION = 4
    OPAQUE = 5


class Operator:
    """Subclasses are frozen dataclasses of attributes, declared with `@operator`. Attributes are
    numbers, strings, enums, tuples and dataclasses of those; tensors come in as inputs."""

    name: ClassVar[str]
    kind: ClassVar[OpKind]
    has_expression: ClassVar[bool] = True
    """False where `as_kernel` is overridden, so that `compute` says nothing of how it runs."""

    if TYPE_CHECKING:
        compute: Callable[..., Tensor]
    else:

        def __new__(cls, *_, **__) -> Self:
            if cls in _UNFINISHED:
                _finish(cls)
            return object.__new__(cls)

        def compute(self, *inputs):
            """The output, in terms of the inputs. Its shape and dtype are the operator's type
            rule, so this raises `TilewrightError` for inputs that it does not accept."""
            raise NotImplementedError

    @property
    def labels(self) -> tuple[str, ...]:
        """What reports call it."""
        return (self.name,)

    def as_kernel(self, *inputs: Tensor) -> Kernel:
        return te.kernel(inputs, self.compute(*inputs), "_".join(self.labels))

    @property
    def has_other_form(self) -> bool:
        return type(self).for_accelerator is not Operator.for_accelerator

    def for_accelerator(self, *inputs: Tensor) -> Tensor | None:
        """The same bits as `compute`, in steps that suit the accelerator, if those are others. It
        is used only where the accelerator can run all of it."""
        return None

    @property
    def has_algorithm(self) -> bool:
        return type(self).algorithm is not Operator.algorithm

    def algorithm(self, *inputs: Tensor) -> Algorithm:
        """A faster way for the host to get what `compute` says, if there is one."""
        raise NotImplementedError

    def macs(self, *inputs: Tensor) -> int:
        return self.as_kernel(*inputs).macs


class ByAlgorithm(Operator):
    """One that runs as its algorithm, so that `compute` need give only the output's type."""

    has_expression = False

    def as_kernel(self, *inputs: Tensor) -> Kernel:
        result = self.compute(*inputs)
        output = te.placeholder(result.shape, result.dtype, result.name)
        name = "_".join(self.labels)
        return Kernel(name, inputs, (output,), body=(), algorithm=self.algorithm(*inputs))


_OPERATORS: dict[str, type[Operator]] = {}

_UNFINISHED: set[type] = set()
"""Built-in operators that are not dataclasses yet. Making all fifty takes a twentieth of a short
run, and a model uses a few, so each is finished when its first instance is made."""
_FINISHING = threading.Lock()

_O = TypeVar("_O", bound=Operator)


@dataclass_transform(frozen_default=True)
def operator(name: str, kind: OpKind) -> Callable[[type[_O]], type[_O]]:
    """Declare and register an operator class."""

    def register(cls: type[_O]) -> type[_O]:
        owner = _OPERATORS.get(name, cls).__module__
        if owner != cls.__module__ and owner.startswith("tilewright."):
            raise TilewrightError(f"'{name}' is a built-in operator; give yours another name")
        cls.name, cls.kind = name, kind
        if cls.__module__.startswith("tilewright.compiler.ops."):
            _UNFINISHED.add(cls)
        else:
            for base in reversed(cls.__mro__):
                _finish(base)
            dataclass(frozen=True)(cls)
        _OPERATORS[name] = cls
        return cls

    return register


def registered_operators() -> dict[str, type[Operator]]:
    """Every operator by name. Stored graphs refer to operators by these names."""
    for cls in _OPERATORS.values():
        _finish(cls)
    return _OPERATORS


def _finish(cls: type) -> None:
    with _FINISHING:
        if cls in _UNFINISHED:
            dataclass(frozen=True)(cls)
            _UNFINISHED.remove(cls)
