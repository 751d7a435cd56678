"""An expression as a list of steps. A step is an `Alu` instruction without its loops."""

from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from tilewright.accel.isa import AluOp, AluRounding, Storage
from tilewright.compiler.loops.intrinsic import Mismatch

STORAGE = {
    "bool": Storage.UINT8,
    "int8": Storage.INT8,
    "uint8": Storage.UINT8,
    "int16": Storage.INT16,
    "int32": Storage.INT32,
}


@dataclass(frozen=True)
class Input:
    """A tensor of the intrinsic."""

    name: str
    storage: Storage


@dataclass(frozen=True)
class Earlier:
    """The result of an earlier step, which is in accumulator rows."""

    position: int


Source: TypeAlias = Input | Earlier


class Store(NamedTuple):
    """Which bytes of each element of the output a step writes."""

    storage: Storage
    offset: int = 0


class Step(NamedTuple):
    """`clamp(rescale(op(a, b)) + zero)`. By default it copies `a`."""

    a: Source | None
    """None where the result does not depend on it."""
    op: AluOp = AluOp.ADD
    b: Source | int = 0
    folds: bool = False
    multiplier: int = 1
    shift: int = 0
    rounding: AluRounding = AluRounding.FLOOR
    zero: int = 0
    clamp: tuple[int, int] | None = None
    fill: int | None = None
    """For the copy of a padded input: what lies outside it."""
    store: Store | None = None
    table: Input | None = None
    """For a store of bytes: the 256 entries that replace them, from -128 up."""

    @property
    def sources(self) -> list[Source]:
        return [side for side in (self.a, self.b) if isinstance(side, Input | Earlier)]

    @property
    def is_copy(self) -> bool:
        return self == Step(self.a)

    @property
    def has_multiplier(self) -> bool:
        """Whether `multiplier` applies, and no operand takes its place."""
        return self.op not in (AluOp.MULTIPLY, AluOp.SQUARE)

    @property
    def ends_at_op(self) -> bool:
        """Whether its result is that of `op` in 32 bits, so that all of the rescale is free."""
        return self.ends_at_product and self.multiplier == 1 and self.has_multiplier

    @property
    def ends_at_product(self) -> bool:
        is_shifted = self.shift or self.op == AluOp.SHIFT
        return not (is_shifted or self.zero or self.clamp)


def constant(number: int) -> Step:
    """For a number that fits `zero`."""
    return Step(None, AluOp.AND, zero=number)


def refusal(reason: str, key_to_raise: str = "") -> Mismatch:
    return Mismatch(reason, progress=1, key_to_raise=key_to_raise)
