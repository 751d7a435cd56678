"""The ways in which an intrinsic can run on the host."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from os import PathLike
from typing import NamedTuple

from tilewright.compiler.host.codegen.builder import Function, Value
from tilewright.compiler.loops.intrinsic import Implementation


@dataclass(frozen=True)
class Routines(Implementation):
    """Functions, by their symbols. `body` computes the output, `reset` sets it to the identity of
    the reduction and `update` folds more terms into it. Where reduction loops stay outside the
    call, `update` is needed; `reset` and `update` together can stand in for `body`.

    Each returns nothing and takes the same arguments: a pointer to each input, in the order that
    the description reads them, and one to the output; then as int64 each symbolic stride of those
    tensors, in elements, and the extent of each flexible axis; then each scalar of the description.
    """

    body: str | None = None
    reset: str | None = None
    update: str | None = None


@dataclass(frozen=True)
class ExternalCall(Routines):
    """C functions in a shared library. Without one they must be in the process already, or, when
    cross-compiling, be linked with the object file."""

    library: str | PathLike[str] | None = None


@dataclass(frozen=True)
class LlvmCode(Routines):
    """Functions in a module of LLVM IR, which is linked with the kernel and can be inlined."""

    source: str = field(kw_only=True, repr=False)


class Tile(NamedTuple):
    """One call of a generated intrinsic. Axes and tensors go by their names in the description."""

    function: Function
    pointers: Mapping[str, Value]
    strides: Mapping[str, tuple[int, ...]]
    extents: Mapping[str, int]
    scalars: Mapping[str, int | float]
    accumulate: Value | None
    """Where this holds, the output has earlier terms to add to. None if it never has."""


@dataclass(frozen=True)
class Generated(Implementation):
    """LLVM IR that is written for each call, with its extents and strides as constants."""

    emit: Callable[[Tile], None]
